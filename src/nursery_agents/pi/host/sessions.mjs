// Creates a session as `pi --mode rpc` would. Pi's SDK has other defaults, and shares more between
// sessions.
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";

import { answerTool } from "../extension/answer.mjs";
import { openChannel } from "../extension/channel.mjs";
import { guardCheckout } from "../extension/checkout.mjs";
import { checkStart } from "../extension/checks.mjs";
import { applyModel, registerServer } from "../extension/model.mjs";
import { report } from "./diagnostics.mjs";
import { Models } from "./models.mjs";

const EXTENSION_NAME = "nursery-agents";
const OWN_PROCESS =
  "needs a Pi process of its own: use SubprocessRunner, or AutoRunner with isolated=True";

export class Sessions {
  #pi;
  #agentDir;

  constructor(pi) {
    this.#pi = pi;
    this.#agentDir = pi.getAgentDir();
    this.models = new Models(pi);
    pi.initTheme();
  }

  async create(spec, { shell, warn, isWanted }) {
    const pi = this.#pi;
    const agentDir = this.#agentDir;
    const { cwd } = spec;
    const flags = pi.parseArgs(spec.args);
    report(flags.diagnostics, warn);
    const needsTrust = pi.hasTrustRequiringProjectResources(cwd);
    const { trusted } = spec; // The SDK would trust any project.
    if (needsTrust && !trusted) {
      warn(`${spec.project} is not trusted, so its own Pi files were not loaded (see --approve)`);
    }
    const settingsManager = this.#settings({ ...spec.settings }, trusted);
    this.models.configureHttp(settingsManager);
    const resourceLoaderOptions = this.#loaderOptions(spec, flags, settingsManager);

    let resourceLoader, modelRuntime;
    if (spec.sharesExtensions) {
      // The session gets a model runtime of its own, because a provider that an extension registers
      // stays in the runtime.
      const services = await pi.createAgentSessionServices({
        cwd,
        agentDir,
        settingsManager,
        modelRuntime: await this.models.create(),
        resourceLoaderOptions,
        resourceLoaderReloadOptions:
          needsTrust && flags.projectTrustOverride === undefined
            ? { resolveProjectTrust: (loaded) => refuseTrustHooks(loaded) ?? trusted }
            : undefined,
      });
      ({ resourceLoader, modelRuntime } = services);
      report(services.diagnostics, warn);
    } else {
      await this.#refuseExtensions(cwd, flags, settingsManager);
      // A task's own server, key and settings go into the runtime, so no sibling may share it.
      modelRuntime = await (spec.model ? this.models.create() : this.models.shared());
      if (modelRuntime.getError()) warn(`models.json error: ${modelRuntime.getError()}`);
      const options = { ...resourceLoaderOptions, cwd, agentDir, settingsManager };
      resourceLoader = new pi.DefaultResourceLoader(options);
      await resourceLoader.reload();
    }
    registerServer(modelRuntime, spec.model);
    const { extensions, errors } = resourceLoader.getExtensions();
    const [broken] = errors;
    if (broken) throw new Error(`the extension ${broken.path} did not load: ${broken.error}`);
    const [unread] = settingsManager.drainErrors();
    if (unread) throw new Error(`the ${unread.scope} settings are broken: ${unread.error.message}`);
    // A child that was stopped must not open its session file, which another child may have by now.
    if (!isWanted()) throw new Error("it was stopped");

    const { SessionManager } = pi;
    const sessionManager = spec.sessionFile
      ? SessionManager.open(spec.sessionFile)
      : SessionManager.inMemory(cwd);
    const isNew = sessionManager.buildSessionContext().messages.length === 0;
    const hasOwnBash = extensions.some((extension) => extension.tools.has("bash"));
    const { session, modelFallbackMessage } = await pi.createAgentSession({
      cwd,
      agentDir,
      modelRuntime,
      settingsManager,
      resourceLoader,
      sessionManager,
      ...(await this.models.choose(flags, modelRuntime, settingsManager, isNew, warn)),
      tools: flags.tools,
      excludeTools: flags.excludeTools,
      noTools: flags.noTools ? "all" : undefined,
      customTools: [
        ...(hasOwnBash ? [] : [shell.tool(pi, cwd, settingsManager)]),
        ...(spec.answerTool ? [answerTool(spec.answerTool)] : []),
      ],
    });
    if (modelFallbackMessage && session.model) warn(modelFallbackMessage);
    return session;
  }

  // Refuse an extension that registers `bash` late, because our `bash` would silently replace that
  // tool. Call this after `session_start`.
  check(session) {
    const registered = session.extensionRunner.getAllRegisteredTools();
    const bash = registered.find((tool) => tool.definition.name === "bash")?.definition;
    if (bash && (session.getToolDefinition("bash") ?? bash) !== bash) {
      throw new Error(`an extension that replaces bash after it has loaded ${OWN_PROCESS}`);
    }
  }

  // Keep the settings in memory. Pi's own storage would let a setter rewrite the user's file, and
  // would spin on the file's lock.
  #settings(texts, projectTrusted) {
    const withLock = (scope, update) => {
      texts[scope] = update(texts[scope]) ?? texts[scope];
    };
    const settings = this.#pi.SettingsManager.fromStorage({ withLock }, { projectTrusted });
    // The extension that `install-extension` wrote is for the user's own Pi, so it is turned off.
    const loader = join(this.#agentDir, "extensions", `${EXTENSION_NAME}.js`);
    if (existsSync(loader)) {
      const listed = settings.getGlobalSettings().extensions ?? [];
      settings.setExtensionPaths([...listed, `-${loader}`]);
    }
    return settings;
  }

  #loaderOptions(spec, flags, settings) {
    const inFolder = (path) => (/^(~|\w+:)/.test(path) ? path : resolve(spec.cwd, path));
    // Pi's built-in extensions cost memory, so they are loaded only if something may use them.
    const names = [...(flags.tools ?? []), ...(settings.getDefaultTools?.() ?? [])];
    const isNeeded = ({ tool }) => spec.sharesExtensions || names.includes(tool);
    const builtIn = [
      { name: "codemode", tool: "codemode", create: this.#pi.createCodemodeExtension },
      { name: "tool-search", tool: "tool_search", create: this.#pi.createToolSearchExtension },
      { name: "mcp", create: this.#pi.createMcpExtension },
    ].filter((each) => each.create && isNeeded(each));
    const extensionFactories = builtIn.map(({ name, create }) => ({
      name,
      factory: create(),
      builtin: true,
      replaceable: true,
    }));
    const factory = (pi) => {
      if (spec.location) guardCheckout(pi, () => spec.location);
      const ask = openChannel(pi, () => spec.channel);
      if (spec.model) applyModel(pi, spec.model, ask);
      if (spec.checks) {
        checkStart(
          pi,
          () => spec.checks,
          () => this.#pi,
        );
      }
    };
    extensionFactories.push({ name: EXTENSION_NAME, factory });
    const isOurs = ({ path }) => path === `<inline:${EXTENSION_NAME}>`;
    return {
      extensionFactories,
      // Our extension comes first, as in a process, because the first to register a tool's name
      // wins.
      extensionsOverride: (loaded) => ({
        ...loaded,
        extensions: [
          ...loaded.extensions.filter(isOurs),
          ...loaded.extensions.filter((each) => !isOurs(each)),
        ],
      }),
      disabledBuiltinExtensions: flags.noMcp ? ["mcp"] : undefined,
      additionalExtensionPaths: flags.extensions?.map(inFolder),
      additionalSkillPaths: flags.skills?.map(inFolder),
      noExtensions: flags.noExtensions,
      noSkills: flags.noSkills,
      noPromptTemplates: flags.noPromptTemplates,
      noContextFiles: flags.noContextFiles,
      noThemes: true,
      systemPrompt: flags.systemPrompt,
      appendSystemPrompt: flags.appendSystemPrompt,
      // The prompts are passed as overrides, because Pi would read a text that names a file as a
      // path.
      systemPromptOverride: (users) => spec.basePrompt ?? users,
      appendSystemPromptOverride: (users) => [...users, spec.systemPrompt].filter(Boolean),
    };
  }

  async #refuseExtensions(cwd, flags, settingsManager) {
    if (flags.noExtensions) return;
    const agentDir = this.#agentDir;
    const packages = new this.#pi.DefaultPackageManager({ cwd, agentDir, settingsManager });
    const found = await packages.resolve();
    const paths = found.extensions.filter((each) => each.enabled).map((each) => each.path);
    if (this.#pi.createMcpExtension && !flags.noMcp) {
      const folders = [agentDir, ...(settingsManager.isProjectTrusted() ? [join(cwd, ".pi")] : [])];
      paths.push(...folders.map((folder) => join(folder, "mcp.json")).filter(existsSync));
    }
    if (paths.length > 0) {
      throw new Error(
        `${paths[0]} would load into a host that other children share. Use AutoRunner ` +
          "(--runtime auto), accept that with share_extensions=True (--share-extensions), " +
          "or turn extensions off with --no-extensions",
      );
    }
  }
}

function refuseTrustHooks({ extensionsResult }) {
  const decider = extensionsResult.extensions.find((each) => each.handlers.has("project_trust"));
  if (decider) throw new Error(`${decider.path} decides on project trust, and ${OWN_PROCESS}`);
}

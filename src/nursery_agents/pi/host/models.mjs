// What a host's sessions share in order to reach a model: the catalogue, credentials and HTTP.
import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";

import { report } from "./diagnostics.mjs";

const PROXY_VARIABLES = ["HTTP_PROXY", "HTTPS_PROXY"];
const REMEMBERED_MODELS = 100;

export class Models {
  #pi;
  #agentDir;
  #shared;
  #fileVersions;
  #found = new WeakMap();
  #http;
  #unsetProxies = PROXY_VARIABLES.filter((name) => !(name in process.env));
  #saving = new Set();

  constructor(pi) {
    this.#pi = pi;
    this.#agentDir = pi.getAgentDir();
  }

  // Apply the HTTP settings, which Pi's command line does and its SDK does not. Requests that are
  // under way keep their old dispatcher.
  configureHttp(settings) {
    const { httpProxy } = settings.getGlobalSettings();
    const idleMs = settings.getHttpIdleTimeoutMs();
    if (this.#http === `${httpProxy} ${idleMs}`) return;
    for (const name of this.#unsetProxies) delete process.env[name];
    this.#pi.http.applyHttpProxySettings(httpProxy);
    this.#pi.http.configureHttpDispatcher(idleMs);
    this.#http = `${httpProxy} ${idleMs}`;
  }

  // Keep track of the credentials that a closing session is still writing.
  release(session) {
    const saved = Promise.allSettled([session?.modelRuntime.settleCredentialWrites?.()]);
    this.#saving.add(saved);
    saved.then(() => this.#saving.delete(saved));
  }

  saveCredentials() {
    return Promise.all(this.#saving);
  }

  // Create a model runtime. Pi goes on without the logins if their file is locked, and would then
  // bill another account, so that case is an error here.
  async create() {
    const file = join(this.#agentDir, "auth.json");
    const hasLogins = existsSync(file) && readFileSync(file, "utf8").includes('"type"');
    const runtime = await this.#pi.ModelRuntime.create();
    if (hasLogins && (await runtime.listCredentials()).length === 0) {
      throw new Error(`Pi could not read ${file}. Another Pi may have held ${file}.lock`);
    }
    return runtime;
  }

  // Return the runtime that sessions share. It is made anew once the user has logged in or edited a
  // model, because a new Pi process would see that change.
  shared() {
    const stat = (name) => statSync(join(this.#agentDir, name), { throwIfNoEntry: false });
    const files = ["auth.json", "models.json"].map(stat);
    const fileVersions = files.map((file) => `${file?.mtimeMs} ${file?.size}`).join();
    if (fileVersions !== this.#fileVersions) {
      this.#fileVersions = fileVersions;
      this.#shared = this.create();
      this.#shared.catch(() => {
        this.#fileVersions = undefined;
      });
    }
    return this.#shared;
  }

  // The result is cached, because the search goes through every provider's catalogue, and costs an
  // eighth of a short task.
  #findModel({ provider: cliProvider, model: cliModel, thinking: cliThinking }, modelRuntime) {
    if (!this.#found.has(modelRuntime)) this.#found.set(modelRuntime, new Map());
    const models = this.#found.get(modelRuntime);
    if (models.size > REMEMBERED_MODELS) models.clear();
    const key = JSON.stringify([cliProvider, cliModel, cliThinking]);
    if (!models.has(key)) {
      const question = { cliProvider, cliModel, cliThinking, modelRuntime };
      models.set(key, this.#pi.resolveCliModel(question));
    }
    return models.get(key);
  }

  async choose(flags, modelRuntime, settings, isNew, warn) {
    if (flags.provider && !flags.model) throw new Error("--provider requires --model");
    if (flags.model) {
      const found = this.#findModel(flags, modelRuntime);
      if (found.error) throw new Error(found.error);
      if (found.warning) warn(found.warning);
      return { model: found.model, thinkingLevel: flags.thinking ?? found.thinkingLevel };
    }
    const patterns = settings.getEnabledModels();
    if (!isNew || !patterns?.length) return { thinkingLevel: flags.thinking };
    const scope = await this.#pi.resolveModelScopeWithDiagnostics(patterns, modelRuntime);
    report(scope.diagnostics, warn);
    const isDefault = ({ model }) =>
      model.provider === settings.getDefaultProvider() && model.id === settings.getDefaultModel();
    const chosen = scope.scopedModels.find(isDefault) ?? scope.scopedModels[0];
    return { model: chosen?.model, thinkingLevel: flags.thinking ?? chosen?.thinkingLevel };
  }
}

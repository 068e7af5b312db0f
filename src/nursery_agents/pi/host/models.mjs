// The way to the models, which a host's sessions share: catalogue, credentials and HTTP.
import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";

import { report } from "./diagnostics.mjs";

const PROXY_VARIABLES = ["HTTP_PROXY", "HTTPS_PROXY"];
const REMEMBERED_MODELS = 100;

export class Models {
  #pi;
  #agentDir;
  #shared;
  #stamp;
  #found = {};
  #http;
  #unsetProxies = PROXY_VARIABLES.filter((name) => !(name in process.env));
  #saving = new Set();

  constructor(pi) {
    this.#pi = pi;
    this.#agentDir = pi.getAgentDir();
  }

  // Only the command line does this. Requests that are under way keep their dispatcher.
  configureHttp(settings) {
    const { httpProxy } = settings.getGlobalSettings();
    const idleMs = settings.getHttpIdleTimeoutMs();
    if (this.#http === `${httpProxy} ${idleMs}`) return;
    for (const name of this.#unsetProxies) delete process.env[name];
    this.#pi.http.applyHttpProxySettings(httpProxy);
    this.#pi.http.configureHttpDispatcher(idleMs);
    this.#http = `${httpProxy} ${idleMs}`;
  }

  release(session) {
    const saved = Promise.allSettled([session?.modelRuntime.settleCredentialWrites?.()]);
    this.#saving.add(saved);
    saved.then(() => this.#saving.delete(saved));
  }

  saveCredentials() {
    return Promise.all(this.#saving);
  }

  // Pi goes on without the logins if their file is locked, and would then bill another account.
  async create() {
    const file = join(this.#agentDir, "auth.json");
    const hasLogins = existsSync(file) && readFileSync(file, "utf8").includes('"type"');
    const runtime = await this.#pi.ModelRuntime.create();
    if (hasLogins && (await runtime.listCredentials()).length === 0) {
      throw new Error(`Pi could not read ${file}. Another Pi may have held ${file}.lock`);
    }
    return runtime;
  }

  // Made anew when the user has logged in or edited a model since, as a new Pi would see that.
  shared() {
    const stat = (name) => statSync(join(this.#agentDir, name), { throwIfNoEntry: false });
    const files = ["auth.json", "models.json"].map(stat);
    const stamp = files.map((file) => `${file?.mtimeMs} ${file?.size}`).join();
    if (stamp !== this.#stamp) {
      this.#stamp = stamp;
      this.#shared = this.create();
      this.#shared.catch(() => (this.#stamp = undefined));
    }
    return this.#shared;
  }

  // The search goes through every provider's catalogue, and costs an eighth of a short task.
  #findModel({ provider: cliProvider, model: cliModel, thinking: cliThinking }, modelRuntime) {
    if (this.#found.in !== modelRuntime || this.#found.models.size > REMEMBERED_MODELS) {
      this.#found = { in: modelRuntime, models: new Map() };
    }
    const [{ models }, key] = [this.#found, JSON.stringify([cliProvider, cliModel, cliThinking])];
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

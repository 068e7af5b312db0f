// The dialogs that a session's extensions open. They behave as in `pi --mode rpc`.
import { randomUUID } from "node:crypto";

export class Dialogs {
  #open = new Map();
  #send;

  constructor(send) {
    this.#send = send;
  }

  get methods() {
    const text = (method, field) => async (title, more, options) =>
      (await this.#ask(method, { title, [field]: more }, options)).value;
    return {
      select: text("select", "options"),
      input: text("input", "placeholder"),
      editor: text("editor", "prefill"),
      confirm: async (title, message, options) =>
        (await this.#ask("confirm", { title, message }, options)).confirmed ?? false,
    };
  }

  answer(response) {
    this.#open.get(response.id)?.(response);
  }

  // Cancel the open dialogs, and every dialog that is opened later.
  cancelAll() {
    this.#send = (_method, { id }) => this.answer({ id });
    for (const id of this.#open.keys()) this.answer({ id });
  }

  async #ask(method, fields, { signal, timeout } = {}) {
    if (signal?.aborted) return {};
    const id = randomUUID();
    const { promise, resolve } = Promise.withResolvers();
    const cancel = () => resolve({});
    const timer = timeout ? setTimeout(cancel, timeout) : undefined;
    signal?.addEventListener("abort", cancel);
    this.#open.set(id, resolve);
    this.#send(method, { id, timeout, ...fields });
    try {
      return await promise;
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", cancel);
      this.#open.delete(id);
    }
  }
}

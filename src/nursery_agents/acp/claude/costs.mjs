// The adapter tells a session's cost only at the end of a turn, which is often the whole task. This
// asks Claude Code after each model call. If no answer comes, the turn's end still has the cost.
import { createInterface } from "node:readline";
import { PassThrough } from "node:stream";

const ID = "nursery-agents-cost";
const request = { subtype: "get_usage", skip_behaviors: true };

/** Notify the client of the dollars that `child` has spent since its first turn began. */
export function reportCosts(child) {
  let asked = 0;
  let atStart; // A resumed session may begin with the cost of its earlier turns.

  function ask() {
    const message = { type: "control_request", request_id: `${ID}-${asked++}`, request };
    if (child.stdin.writable) child.stdin.write(`${JSON.stringify(message)}\n`);
  }

  function take({ request_id: id, response }) {
    if (!id?.startsWith(ID) || !response?.session?.model_usage) return;
    const models = Object.values(response.session.model_usage);
    // Claude Code gives a model that it does not know the price of another.
    const priced = models.filter((model) => model.costBasis !== "unknown");
    const total = priced.reduce((sum, model) => sum + model.costUSD, 0);
    atStart ??= total;
    const params = { dollars: total - atStart, lacksPrice: priced.length < models.length };
    const message = { jsonrpc: "2.0", method: "_nursery_agents/cost", params };
    process.stdout.write(`${JSON.stringify(message)}\n`);
  }

  // A listener for "data" would start the stream before the adapter reads it.
  const copy = new PassThrough();
  const push = child.stdout.push.bind(child.stdout);
  child.stdout.push = (chunk, ...rest) => {
    if (chunk !== null) copy.write(chunk);
    return push(chunk, ...rest);
  };
  createInterface({ input: copy }).on("line", (line) => {
    if (line.startsWith('{"type":"control_response"')) take(JSON.parse(line).response);
    else if (line.includes(asked ? '"type":"message_stop"' : '"subtype":"init"')) ask();
  });
}

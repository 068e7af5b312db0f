// The host's connection to the supervisor, which carries the frames that `frames.py` describes.
// Output is written in rounds, and each round takes what every child has ready. The progress of a
// model's reply starts no round at once, so that its many small deltas cross as a few larger ones.
import { Socket } from "node:net";

const RPC = 0;
export const CONTROL = 1;
export const OUTPUT = 2;
const HEADER_BYTES = 9;
// A child with this much unsent waits for the next round, so none can crowd out its siblings.
const MAX_UNSENT_CHARS = 32 * 1024;
const PROGRESS_DELAY_MS = 50;

export class Link {
  #socket = new Socket({ fd: 0, readable: true, writable: true, allowHalfOpen: true });
  #unread = [];
  #unreadBytes = 0;
  #neededBytes = HEADER_BYTES;
  #nextRound = new Set();
  #delayed = new Set();
  isIdle = true;

  constructor(onFrame, onEnd) {
    this.#socket.on("data", (data) => this.#read(data, onFrame));
    this.#socket.on("end", onEnd).on("error", onEnd);
  }

  outlet(number) {
    return new Outlet(number, this);
  }

  sendNow(outlet) {
    this.#nextRound.add(outlet);
    if (this.isIdle) this.#schedule();
  }

  // One timer serves all children, so that their progress wakes the supervisor only once.
  sendSoon(outlet) {
    if (this.#delayed.size === 0) setTimeout(() => this.#sendDelayed(), PROGRESS_DELAY_MS);
    this.#delayed.add(outlet);
  }

  #sendDelayed() {
    for (const outlet of this.#delayed) this.sendNow(outlet);
    this.#delayed.clear();
  }

  #schedule() {
    this.isIdle = this.#nextRound.size === 0;
    if (!this.isIdle) setImmediate(() => this.#writeRound());
  }

  #writeRound() {
    const frames = [...this.#nextRound].flatMap((outlet) => outlet.take());
    this.#nextRound.clear();
    this.#socket.write(Buffer.concat(frames), () => this.#schedule());
  }

  #read(data, onFrame) {
    this.#unread.push(data);
    this.#unreadBytes += data.length;
    if (this.#unreadBytes < this.#neededBytes) return;
    let rest = Buffer.concat(this.#unread);
    for (;;) {
      const end = HEADER_BYTES + (rest.length < HEADER_BYTES ? 0 : rest.readUInt32BE(5));
      if (rest.length < end) {
        this.#unread = [rest];
        this.#unreadBytes = rest.length;
        this.#neededBytes = end;
        return;
      }
      onFrame(rest.readUInt32BE(0), rest[4], rest.subarray(HEADER_BYTES, end));
      rest = rest.subarray(end);
    }
  }
}

// One child's output. A record is serialised at once, because Pi goes on to change the object.
class Outlet {
  #number;
  #link;
  #frames = [];
  #lines = "";
  #update; // The latest step of the model's reply, if nothing else has followed that step.
  #unsentChars = 0;
  #room;

  constructor(number, link) {
    this.#number = number;
    this.#link = link;
  }

  rpc(record) {
    this.#endUpdate();
    this.#addLine(record);
    this.#link.sendNow(this);
  }

  // Add a step of the model's reply. Steps of one type that follow each other become one step.
  update(type, delta = "") {
    if (this.#update?.type !== type) {
      this.#endUpdate();
      this.#update = { type, delta: "" };
    }
    this.#update.delta += delta;
    this.#unsentChars += delta.length;
    if (this.#unsentChars < MAX_UNSENT_CHARS) this.#link.sendSoon(this);
    else this.#link.sendNow(this);
  }

  control(message) {
    this.#frameLines();
    this.#frames.push(frame(this.#number, CONTROL, JSON.stringify(message)));
    this.#link.sendNow(this);
  }

  waitForRoom() {
    if (this.#unsentChars < MAX_UNSENT_CHARS) return undefined;
    this.#room ??= Promise.withResolvers();
    return this.#room.promise;
  }

  take() {
    this.#frameLines();
    this.#room?.resolve();
    this.#room = undefined;
    this.#unsentChars = 0;
    return this.#frames.splice(0);
  }

  #endUpdate() {
    if (this.#update) this.#addLine({ type: "message_update", assistantMessageEvent: this.#update });
    this.#update = undefined;
  }

  #addLine(record) {
    const line = `${JSON.stringify(record)}\n`;
    this.#lines += line;
    this.#unsentChars += line.length;
  }

  #frameLines() {
    this.#endUpdate();
    if (this.#lines) this.#frames.push(frame(this.#number, RPC, this.#lines));
    this.#lines = "";
  }
}

function frame(number, kind, text) {
  const length = Buffer.byteLength(text);
  const bytes = Buffer.allocUnsafe(HEADER_BYTES + length);
  bytes.writeUInt32BE(number, 0);
  bytes[4] = kind;
  bytes.writeUInt32BE(length, 5);
  bytes.write(text, HEADER_BYTES);
  return bytes;
}

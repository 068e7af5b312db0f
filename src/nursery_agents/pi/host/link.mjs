// The host's connection to the supervisor, which carries the frames that `frames.py` describes.
// Output is written in rounds, and each round takes what every child has ready.
import { Socket } from "node:net";

const RPC = 0;
export const CONTROL = 1;
export const OUTPUT = 2;
const HEADER_BYTES = 9;
// A child with this much unsent waits for the next round, so none can crowd out its siblings.
const MAX_UNSENT_CHARS = 32 * 1024;

export class Link {
  #socket = new Socket({ fd: 0, readable: true, writable: true, allowHalfOpen: true });
  #unread = [];
  #unreadBytes = 0;
  #neededBytes = HEADER_BYTES;
  #nextRound = new Set();
  isIdle = true;

  constructor(onFrame, onEnd) {
    this.#socket.on("data", (data) => this.#read(data, onFrame));
    this.#socket.on("end", onEnd).on("error", onEnd);
  }

  outlet(number) {
    return new Outlet(number, (outlet) => {
      this.#nextRound.add(outlet);
      if (this.isIdle) this.#schedule();
    });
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
  #askForRound;
  #frames = [];
  #lines = "";
  #unsentChars = 0;
  #room;

  constructor(number, askForRound) {
    this.#number = number;
    this.#askForRound = askForRound;
  }

  rpc(record) {
    const line = `${JSON.stringify(record)}\n`;
    this.#lines += line;
    this.#unsentChars += line.length;
    this.#askForRound(this);
  }

  control(message) {
    this.#frameLines();
    this.#frames.push(frame(this.#number, CONTROL, JSON.stringify(message)));
    this.#askForRound(this);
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

  #frameLines() {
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

// Frames to and from the supervisor, as in frames.py.
import { Socket } from "node:net";

const RPC = 0;
export const CONTROL = 1;
export const OUTPUT = 2;
const HEADER_BYTES = 9;
// A child with this much unsent waits for the next round, so none can crowd out its siblings.
const SHARE_CHARS = 32 * 1024;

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
        [this.#unread, this.#unreadBytes, this.#neededBytes] = [[rest], rest.length, end];
        return;
      }
      onFrame(rest.readUInt32BE(0), rest[4], rest.subarray(HEADER_BYTES, end));
      rest = rest.subarray(end);
    }
  }
}

// One child's way out. Records are serialised at once, since Pi goes on to change them.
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
    if (this.#unsentChars < SHARE_CHARS) return undefined;
    return (this.#room ??= Promise.withResolvers()).promise;
  }

  take() {
    this.#frameLines();
    this.#room?.resolve();
    [this.#room, this.#unsentChars] = [undefined, 0];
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

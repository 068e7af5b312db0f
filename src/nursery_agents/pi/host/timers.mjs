export const LONGEST_TIMER_MS = 2 ** 31 - 1;

export function isInTime(promise, seconds) {
  return new Promise((resolve) => {
    // Through setImmediate, so that I/O which was ready while the loop was busy counts first.
    const ms = Math.min(seconds * 1000, LONGEST_TIMER_MS);
    const timer = setTimeout(setImmediate, ms, resolve, false);
    const done = () => {
      clearTimeout(timer);
      resolve(true);
    };
    promise.then(done, done);
  });
}

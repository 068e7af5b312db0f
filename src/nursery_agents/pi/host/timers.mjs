// Timeouts for promises.

// Node fires a timer with a longer delay at once.
export const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Resolve to whether `promise` is fulfilled or rejected within `seconds`. */
export function settlesWithin(promise, seconds) {
  return new Promise((resolve) => {
    // The timeout goes through setImmediate, so that I/O that became ready while the event loop was
    // busy is handled first.
    const ms = Math.min(seconds * 1000, LONGEST_TIMER_MS);
    const timer = setTimeout(setImmediate, ms, resolve, false);
    const done = () => {
      clearTimeout(timer);
      resolve(true);
    };
    promise.then(done, done);
  });
}

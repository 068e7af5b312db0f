// Handles Pi's diagnostics as its command line does: an error stops the start, and a warning is
// passed on.
export function report(diagnostics, warn) {
  for (const { type, message } of diagnostics) {
    if (type === "error") throw new Error(message);
    warn(message);
  }
}

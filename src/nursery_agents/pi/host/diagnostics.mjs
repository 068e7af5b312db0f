// Pi's command line exits on an error, and goes on after a warning.
export function report(diagnostics, warn) {
  for (const { type, message } of diagnostics) {
    if (type === "error") throw new Error(message);
    warn(message);
  }
}

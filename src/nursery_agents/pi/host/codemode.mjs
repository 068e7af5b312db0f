// Raises Pi's limit on codemode workers. The limit applies to a whole process, so a host multiplies
// it by its number of children.
const VARIABLE = "PI_CODEMODE_MAX_WORKERS";
const DEFAULT_WORKERS = 2;
const usersValue = process.env[VARIABLE];
const isValid = Number.isInteger(Number(usersValue)) && Number(usersValue) > 0;
const perChild = isValid ? Number(usersValue) : DEFAULT_WORKERS;
let mostChildren = 1;

// The limit never falls, since the worker of a child that has left may still be exiting.
export function allowWorkersFor(children) {
  if (children <= mostChildren) return;
  mostChildren = children;
  process.env[VARIABLE] = String(perChild * children);
}

/** Return a shell command's variables with the user's own limit in place of the host's. */
export function withUsersLimit(env) {
  return { ...env, [VARIABLE]: usersValue };
}

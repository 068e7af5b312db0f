// Pi limits the codemode workers of a whole process. A host has that many for each child.
const VARIABLE = "PI_CODEMODE_MAX_WORKERS";
const PIS_DEFAULT = 2;
const usersValue = process.env[VARIABLE];
const isValid = Number.isInteger(Number(usersValue)) && Number(usersValue) > 0;
const perChild = isValid ? Number(usersValue) : PIS_DEFAULT;
let mostChildren = 1;

// The limit never falls, since the worker of a child that has left may still be exiting.
export function allowWorkersFor(children) {
  if (children <= mostChildren) return;
  mostChildren = children;
  process.env[VARIABLE] = String(perChild * children);
}

/** A command's variables as they would be without the host's own limit. */
export function withUsersLimit(env) {
  return { ...env, [VARIABLE]: usersValue };
}

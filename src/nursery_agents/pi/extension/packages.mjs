// Finds the packages that Pi has skipped, as it does when it is offline or an install fails.

/** Return the sources in `required` that are not installed in the version that they name. */
export async function missingPackages(sdk, cwd, required) {
  const settingsManager = sdk.SettingsManager.inMemory({
    npmCommand: required.npmCommand ?? undefined,
  });
  const agentDir = sdk.getAgentDir();
  const managerIn = (folder) =>
    new sdk.DefaultPackageManager({ cwd: folder, agentDir, settingsManager });
  const here = managerIn(cwd);
  const missing = [];
  for (const { source, scope } of inForce(here, required)) {
    const isInCheckout = scope === "project" && required.inCheckout.includes(source);
    const manager = isInCheckout ? managerIn(required.checkout) : here;
    if (!(await isInstalled(manager, source, scope))) missing.push(source);
  }
  return missing;
}

// List the packages in force. A project's entry replaces the user's entry for the same package,
// unless it only changes the user's filters.
function inForce(manager, required) {
  const byIdentity = new Map();
  for (const scope of ["user", "project"]) {
    for (const entry of required[scope]) {
      const source = entry.source ?? entry;
      const identity = manager.getPackageIdentity(source, scope);
      if (entry.autoload !== false || !byIdentity.has(identity)) {
        byIdentity.set(identity, { source, scope });
      }
    }
  }
  const temporary = required.temporary.map((source) => ({ source, scope: "temporary" }));
  return [...byIdentity.values(), ...temporary];
}

async function isInstalled(manager, source, scope) {
  const folder = manager.getInstalledPath(source, scope);
  if (folder === undefined) return false;
  const parsed = manager.parseSource(source);
  return parsed.type !== "npm" || manager.installedNpmMatchesConfiguredVersion(parsed, folder);
}

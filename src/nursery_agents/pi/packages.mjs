// Finding the packages that Pi has skipped, as it does when it is offline or an install fails.

/** The sources in `orders` that are not installed, or not in the version that they name. */
export async function missingPackages(sdk, cwd, orders) {
  const settingsManager = sdk.SettingsManager.inMemory({
    npmCommand: orders.npmCommand ?? undefined,
  });
  const agentDir = sdk.getAgentDir();
  const managerIn = (folder) =>
    new sdk.DefaultPackageManager({ cwd: folder, agentDir, settingsManager });
  const here = managerIn(cwd);
  const missing = [];
  for (const { source, scope } of inForce(here, orders)) {
    const isInCheckout = scope === "project" && orders.inCheckout.includes(source);
    const manager = isInCheckout ? managerIn(orders.checkout) : here;
    if (!(await isInstalled(manager, source, scope))) missing.push(source);
  }
  return missing;
}

// A project's entry takes the place of the user's, unless it only changes the user's filters.
function inForce(manager, orders) {
  const byIdentity = new Map();
  for (const scope of ["user", "project"]) {
    for (const entry of orders[scope]) {
      const source = entry.source ?? entry;
      const identity = manager.getPackageIdentity(source, scope);
      if (entry.autoload !== false || !byIdentity.has(identity)) {
        byIdentity.set(identity, { source, scope });
      }
    }
  }
  const temporary = orders.temporary.map((source) => ({ source, scope: "temporary" }));
  return [...byIdentity.values(), ...temporary];
}

async function isInstalled(manager, source, scope) {
  const folder = manager.getInstalledPath(source, scope);
  if (folder === undefined) return false;
  const parsed = manager.parseSource(source);
  return parsed.type !== "npm" || manager.installedNpmMatchesConfiguredVersion(parsed, folder);
}

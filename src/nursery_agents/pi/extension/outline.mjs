// Limits the time that Pi spends on checking a tool's arguments. Pi checks them with no time limit
// in its one thread, which all of a host's children share. So we let Pi check only small arguments,
// and only against an outline of the schema, which tells a model of a plain mistake at once. The
// supervisor checks every call against the whole schema.

const MAX_OUTLINE_DEPTH = 8;
const MAX_OUTLINE_CHARS = 20_000;
// These limits define small arguments. They also keep Pi's error short, which has a line for each
// wrong value, with its path, and then all the arguments.
const MAX_VALUES = 500;
const MAX_CHARS = 20_000;
const MAX_KEY_CHARS = 200;
const MAX_DEPTH = 16;
const ANY_OBJECT = { type: "object" };
const PLAIN_KEYWORDS = [
  ["type", "enum", "const", "required", "minimum", "maximum", "minLength", "maxLength"],
  ["minItems", "maxItems", "minProperties", "maxProperties"],
].flat();

/**
 * Build a tool's `prepareArguments`. For small arguments, `prepare(input, schema)` gives the value
 * that Pi checks.
 */
export function checkedQuickly(schema, prepare = (input) => input) {
  let outline;
  // Pi calls this function as a method of the tool, and reads the tool's `parameters` in the same
  // tick. By Pi's next request to the provider, `parameters` is the whole schema again.
  return function (input) {
    if (!isObject(input)) throw new Error("The arguments must be an object.");
    const isChecked = isSmall(input) && !needsUnpacking(input, schema);
    if (isChecked) outline ??= smallOutline(schema);
    this.parameters = isChecked ? outline : ANY_OBJECT;
    queueMicrotask(() => {
      this.parameters = schema;
    });
    return isChecked ? prepare(input, schema) : input;
  };
}

function smallOutline(schema) {
  for (let depth = MAX_OUTLINE_DEPTH; depth > 0; depth--) {
    const outline = outlineOf(schema, depth);
    if (JSON.stringify(outline).length <= MAX_OUTLINE_CHARS) return outline;
  }
  return ANY_OBJECT;
}

// An outline accepts every value that its schema accepts. It leaves out what can be slow to check:
// references, patterns, formats and comparisons of items.
function outlineOf(schema, depth) {
  if (schema === false) return false;
  if (!isObject(schema) || depth === 0 || "$ref" in schema) return {};
  const below = (part) => outlineOf(part, depth - 1);
  const plain = PLAIN_KEYWORDS.filter((keyword) => keyword in schema);
  const outline = Object.fromEntries(plain.map((keyword) => [keyword, schema[keyword]]));
  if (schema.anyOf) outline.anyOf = schema.anyOf.map(below);
  if (isObject(schema.items) && !schema.prefixItems) outline.items = below(schema.items);
  if (schema.properties) {
    const entries = Object.entries(schema.properties);
    outline.properties = Object.fromEntries(entries.map(([name, part]) => [name, below(part)]));
  }
  if ("additionalProperties" in schema && !schema.patternProperties) {
    outline.additionalProperties = below(schema.additionalProperties);
  }
  return outline;
}

function isSmall(input) {
  let values = 0;
  let chars = 0;
  const fits = (value, depth) => {
    if (typeof value === "string") chars += value.length;
    if (++values > MAX_VALUES || chars > MAX_CHARS || depth > MAX_DEPTH) return false;
    if (value === null || typeof value !== "object") return true;
    if (Array.isArray(value)) return value.every((item) => fits(item, depth + 1));
    return Object.keys(value).every((key) => {
      chars += key.length;
      return key.length <= MAX_KEY_CHARS && fits(value[key], depth + 1);
    });
  };
  return fits(input, 0);
}

// Only the supervisor can judge an array or an object that has come as a string of JSON, or fields
// that have come without the property `value` around them.
function needsUnpacking(input, { properties, required }) {
  const mayBeWrapper = required?.length === 1 && properties?.value?.properties;
  const isBare = Object.keys(input).length !== 1 || !isObject(input.value);
  return (mayBeWrapper && isBare) || hasJsonString(input);
}

function hasJsonString(value) {
  if (typeof value === "string") return isJsonString(value);
  return value !== null && typeof value === "object" && Object.values(value).some(hasJsonString);
}

/** Return whether a value is a string that begins like an array or an object. */
export function isJsonString(value) {
  return typeof value === "string" && /^\s*[[{]/.test(value);
}

export function isObject(value) {
  return value !== null && typeof value === "object" && !Array.isArray(value);
}

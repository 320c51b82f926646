// Reads a JSON list of {kind, source, scope} from stdin, and writes what @huggingface/jinja makes of each:
// {value}, {error: "syntax"} or {error: "run"}.
const fs = require("node:fs");
const { Environment, Interpreter, Template } = require("@huggingface/jinja");

const LITERALS = { true: true, false: false, none: null, True: true, False: false, None: null };

// JSON has no undefined, -0, NaN or Infinity, so numbers travel as their bits.
function encode(result) {
  if (result === undefined || result.type === "UndefinedValue") return "undefined";
  if (result.type === "NullValue") return null;
  const { value } = result;
  if (typeof value === "function") throw new Error("not data");
  if (Array.isArray(value)) return { list: value.map(encode) };
  if (value instanceof Map) {
    return { object: Object.entries(Object.fromEntries(value)).map(([key, item]) => [key, encode(item)]) };
  }
  if (typeof value === "string") return { text: value };
  if (typeof value !== "number") return value ?? "undefined";
  if (Number.isNaN(value)) return "nan";
  const bits = Buffer.alloc(8);
  bits.writeDoubleBE(value);
  return bits.toString("hex");
}

// A feature set arrives as {$set: [...]}, and is an object of methods to a template.
function revive(_, value) {
  if (!value?.$set) return value;
  const set = new Set(value.$set);
  const unused = () => null;
  return { size: set.size, has: (name) => set.has(name), entries: unused, forEach: unused, keys: unused, values: unused };
}

function answer({ kind, source, scope }) {
  let template;
  try {
    template = new Template(kind === "template" ? source : `{{ ${source} }}`);
  } catch {
    return { error: "syntax" };
  }
  try {
    if (kind === "template") return { value: template.render(scope) };
    const environment = new Environment();
    for (const [name, value] of Object.entries({ ...LITERALS, ...scope })) environment.set(name, value);
    return { value: encode(new Interpreter(environment).evaluate(template.parsed.body[0], environment)) };
  } catch {
    return { error: "run" };
  }
}

process.stdout.write(JSON.stringify(JSON.parse(fs.readFileSync(0, "utf8"), revive).map(answer)));

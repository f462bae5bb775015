// The filter box: words to look for, and conditions as `packrun results --where` takes them.

class FilterError extends Error {}

const VALUE = String.raw`"[^"]*"|'[^']*'|\[[^\]]*\]|[^\s,]+`;
const CONDITION = String.raw`(?<name>[^\s,=!<>"']+)\s*(?<comparison>[=!<>]=|[=<>])`;
// After "error= " comes a value, unless it is the next condition.
const OPERAND = String.raw`(?:\s+(?![^\s,=!<>]+\s*[=!<>]))?(?<operand>${VALUE})?`;
const TERM = new RegExp(
  String.raw`(?<comma>,\s*)?(?:${CONDITION}${OPERAND}|(?<word>${VALUE}))`,
  "g",
);

const unquoted = (text) => text.replace(/^(["'])(.*)\1$/s, "$2");

/** One spelling for a number or a list, however it was written. Whole numbers keep every digit. */
function plainSpelling(text) {
  if (/^\[.*\]$/s.test(text)) {
    const items = text.slice(1, -1).split(",");
    return `[${items.map((item) => plainSpelling(unquoted(item.trim())))}]`;
  }
  return /^\d{16,}$/.test(text) || Number.isNaN(Number(text || NaN)) ? text : String(Number(text));
}

function equalityTest(operand) {
  if (operand.includes("*") && operand === unquoted(operand)) {
    const parts = operand.split("*").map((part) => part.replace(/\W/g, "\\$&"));
    const pattern = new RegExp(`^${parts.join(".*")}$`, "s");
    return (text) => text !== "" && pattern.test(text);
  }
  const wanted = plainSpelling(unquoted(operand));
  return (text) => plainSpelling(text) === wanted;
}

/** For each of the column's values, whether the condition holds. */
function verdicts({ column, comparison, operands }) {
  if (["=", "==", "!="].includes(comparison)) {
    const tests = operands.map(equalityTest);
    return column.values.map((text) => tests.some((test) => test(text)) !== (comparison === "!="));
  }
  const limit = Number(operands.join() || NaN);
  if (Number.isNaN(limit)) throw new FilterError(`${column.name}${comparison} takes one number`);
  return column.numbers.map((number) =>
    number === limit
      ? comparison.endsWith("=")
      : comparison[0] === "<"
        ? number < limit
        : number > limit,
  );
}

function columnNamed(name) {
  if (jobs.columns.has(name)) return jobs.column(name);
  const likely = [...jobs.columns.keys()].find((each) => each.includes(name));
  throw new FilterError(`There is no column ${name}${likely ? `; did you mean ${likely}?` : ""}`);
}

function wordTest(word) {
  const wanted = unquoted(word).toLowerCase();
  const searched = new Set([ids, names, states, jobs.column("error"), ...axes, ...varying]);
  const found = [...searched].map((column) => {
    // An id is found by its start, or short words would turn up in ids by chance.
    const holds = (text) => (column === ids ? text.startsWith(wanted) : text.includes(wanted));
    return [column, column.values.map((text) => holds(text.toLowerCase()))];
  });
  return (job) => found.some(([column, holds]) => holds[column.code(job)]);
}

/** Throws FilterError. */
function matchingJobs(text) {
  const conditions = [];
  const tests = [];
  for (const { groups } of text.matchAll(TERM)) {
    const { comma, name, comparison, operand = "", word } = groups;
    if (name) conditions.push({ column: columnNamed(name), comparison, operands: [operand] });
    else if (comma && conditions.length > 0) conditions.at(-1).operands.push(word);
    else tests.push(wordTest(word));
  }
  for (const condition of conditions) {
    const holds = verdicts(condition);
    tests.push((job) => holds[condition.column.code(job)]);
  }
  return jobs.rows.filter((job) => tests.every((test) => test(job)));
}

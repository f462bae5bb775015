// The results, as page.cpp wrote them. A job is the number of its row.

const data = JSON.parse(byId("data").textContent);

const indices = (count) => Array.from({ length: count }, (_, index) => index);

/** Holds its distinct values in order, as text, with the missing value ("") last. */
class Column {
  constructor({ name, numeric = false, values = [""], codes = [] }) {
    Object.assign(this, { name, numeric, values, codes });
    this.numbers = values.map((text) =>
      text === "" ? NaN : Number(text.replace("inf", "Infinity")),
    );
  }

  /** The place of a row's value among `values`. */
  code(row) {
    return this.codes.length > 0 ? this.codes[row] : 0;
  }

  text(row) {
    return this.values[this.code(row)];
  }

  number(row) {
    return this.numbers[this.code(row)];
  }

  /** The values that are not missing. */
  get present() {
    return this.values.filter((text) => text !== "");
  }
}

class Table {
  constructor({ rows, columns }) {
    this.rows = indices(rows);
    this.columns = new Map(columns.map((column) => [column.name, new Column(column)]));
  }

  /** A column that the table lacks is missing in every row. */
  column(name) {
    if (this.columns.has(name)) return this.columns.get(name);
    return new Column({ name });
  }
}

const jobs = new Table(data.jobs);
const decisions = new Table(data.decisions);
const launches = new Table(data.launches);
const runs = new Table(data.runs);

const [ids, names, states] = ["id", "name", "state"].map((name) => jobs.column(name));
const settings = data.settings.map((name) => jobs.column(name));
const varying = data.varying.map((name) => jobs.column(name));
const directions = new Map(data.metrics.map(({ name, better }) => [name, better]));
/** By metric: the jobs that should have a score and have none, those whose score is barred,
 * and why ranking is unfair, if so. */
const lacking = new Map(data.metrics.map((metric) => [metric.name, new Set(metric.lacking)]));
const barred = new Map(data.metrics.map((metric) => [metric.name, new Set(metric.barred)]));
const remarks = new Map(data.metrics.map(({ name, remark }) => [name, remark]));
const metrics = data.metrics.map(({ name }) => jobs.column(name));

function variesWithinAnEntry(column) {
  const seen = [];
  return jobs.rows.some((job) => (seen[names.code(job)] ??= column.code(job)) !== column.code(job));
}

/** Seeds come last, since they are there to be averaged over. */
const swept = varying
  .filter(variesWithinAnEntry)
  .sort((left, right) => left.name.endsWith("seed") - right.name.endsWith("seed"));

/** What tells jobs apart. An entry's name stands for the settings that only differ by entry. */
const axes = [jobs.column("run"), names].filter((each) => each.present.length > 1).concat(swept);

const decisionsOf = jobs.rows.map(() => []);
for (const row of decisions.rows) decisionsOf[decisions.column("job_row").number(row)]?.push(row);

/** NaN unless the job has a result and the value is finite, as for `packrun results --best`. */
function score(metric, job) {
  const value = barred.get(metric?.name)?.has(job) ? NaN : metric?.number(job);
  return ["done", "stopped"].includes(states.text(job)) && Number.isFinite(value) ? value : NaN;
}

/** Those that have a score, best first; highest first if the metric's name does not tell. */
function ranked(rows, metric) {
  const sign = directions.get(metric?.name) === "lower" ? 1 : -1;
  return rows
    .filter((job) => !Number.isNaN(score(metric, job)))
    .sort((left, right) => sign * (metric.code(left) - metric.code(right)));
}

/** A value for people. A setting is shortened only if it has a random draw's many digits. */
function shownText(column, job) {
  const [text, number] = [column.text(job), column.number(job)];
  if (text === "") return "–";
  if (!Number.isFinite(number)) return text;
  if (column.name === "start_time" || column.name === "end_time") return dateText(number);
  if (column.name === "seconds") return number.toFixed(2);
  if (directions.has(column.name)) return roundedText(number);
  return /\.\d{10}/.test(text) ? shortText(number, 4) : text;
}

/** [name, value] for each of the columns that the job has a value in. */
function pairsOf(job, columns) {
  return columns
    .filter((column) => column.text(job) !== "")
    .map((column) => [column.name, shownText(column, job)]);
}

const pairsText = (pairs) => pairs.map(([name, text]) => `${name} = ${text}`).join(", ");

/** The items in lists, by key, in the order in which the keys first occur. */
function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const largest = (numbers) => numbers.reduce((most, each) => (each > most ? each : most), -Infinity);

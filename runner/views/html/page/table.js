// The table of jobs. Only one page of it is in the document at a time.

const PAGE_ROWS = 15;

// Without a column, the best job by the chosen metric comes first.
const listing = { column: null, descending: false, page: 0, rows: [] };

function sortedJobs() {
  const { column, descending } = listing;
  if (!column) return [...new Set([...ranked(view.rows, view.metric), ...view.rows])];
  const place = (job) =>
    column.text(job) === "" ? column.values.length : (descending ? -1 : 1) * column.code(job);
  return [...view.rows].sort((left, right) => place(left) - place(right));
}

function listedColumns() {
  const first = [names, states, ...axes, ...(view.metric ? [view.metric] : []), ...metrics];
  const rest = byId("all-columns").checked
    ? jobs.columns.values()
    : [...varying, jobs.column("seconds"), ids];
  return [...new Set([...first, ...rest])];
}

function headingCell(column) {
  const isSorted = column === (listing.column ?? view.metric);
  const prefersHigh = directions.has(column.name) && directions.get(column.name) !== "lower";
  const isDescending = listing.column ? listing.descending : prefersHigh;
  const click = () => {
    Object.assign(listing, { column, descending: isSorted ? !isDescending : prefersHigh });
    showTable();
    byId("jobs").querySelector("[aria-sort] button").focus();
  };
  const attributes = {
    scope: "col",
    class: column.numeric ? "number" : undefined,
    "aria-sort": isSorted ? (isDescending ? "descending" : "ascending") : undefined,
  };
  return element("th", attributes, element("button", { click }, column.name));
}

function jobCell(column, job) {
  const text = shownText(column, job);
  return element(
    "td",
    { class: column.numeric ? "number" : undefined, title: column.text(job) },
    ...(column === names ? [swatch(colourOf(job))] : []),
    column === states ? stateLabel(text) : text,
  );
}

function jobRow(job, columns) {
  const choose = () => change({ chosen: job });
  const keydown = (event) => event.key === "Enter" && choose();
  const cells = columns.map((column) => jobCell(column, job));
  return element("tr", { tabindex: 0, "data-job": job, click: choose, keydown }, ...cells);
}

function markChosenRow() {
  for (const row of byId("jobs").querySelectorAll("tbody tr")) {
    row.setAttribute("aria-current", Number(row.dataset.job) === view.chosen);
  }
}

function showPage(page) {
  listing.page = page;
  const first = page * PAGE_ROWS;
  const rows = listing.rows.slice(first, first + PAGE_ROWS);
  const columns = listedColumns();
  const table = element(
    "table",
    {},
    element("thead", {}, element("tr", {}, ...columns.map(headingCell))),
    element("tbody", {}, ...rows.map((job) => jobRow(job, columns))),
  );
  const [from, to, total] = [first + 1, first + rows.length, listing.rows.length].map(wholeText);
  const note = `${from}–${to} of ${total}. A heading sorts, and a row opens its job.`;
  fillSection("jobs", rows.length > 0 ? note : "No job matches.", [table]);
  byId("previous").disabled = page === 0;
  byId("next").disabled = first + PAGE_ROWS >= listing.rows.length;
  markChosenRow();
}

function showTable() {
  listing.rows = sortedJobs();
  showPage(0);
}

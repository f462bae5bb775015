// The panel with all that is known of the chosen job.

function decisionText(row) {
  const when = durationText(clock.at(decidedAt.number(row)));
  const where = decisions.column("device").text(row);
  return element(
    "p",
    {},
    quiet(`${when}, ${actions.text(row)}${where && ` on ${where}`}: `),
    decisions.column("reason").text(row),
  );
}

function showDetail() {
  const job = view.chosen;
  byId("detail").hidden = job === null;
  if (job === null) return;
  const error = jobs.column("error");
  const elsewhere = new Set([names, error, ...metrics, ...settings]);
  const facts = [...jobs.columns.values()].filter((column) => !elsewhere.has(column));
  const part = (title, children) =>
    children.length > 0 ? [element("h3", {}, title), ...children] : [];
  const listed = (pairs) => (pairs.length > 0 ? [definitions(pairs)] : []);
  const exactSettings = [...new Set([...swept, ...settings])]
    .map((column) => [column.name, column.text(job)])
    .filter(([, text]) => text !== "");
  byId("detail").replaceChildren(
    element("button", { click: () => change({ chosen: null }) }, "Close"),
    element("h2", {}, names.text(job)),
    ...part("Error", error.text(job) ? [element("pre", {}, error.text(job))] : []),
    ...part("Metrics", listed(pairsOf(job, metrics))),
    ...part("Settings", listed(exactSettings)),
    ...part("Run", listed(pairsOf(job, facts))),
    ...part("Decisions", decisionsOf[job].map(decisionText)),
  );
}

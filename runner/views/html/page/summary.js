// The heading, and the tiles below it. They speak of all jobs, whatever the filter.

const STATES = ["done", "stopped", "diverged", "failed", "skipped", "running", "pending"];

function stateLabel(state, text = state) {
  return element("span", { class: `state ${STATES.includes(state) ? state : ""}` }, text);
}

function tile(title, figure, ...detail) {
  return card(
    element("h3", {}, title),
    element("p", { class: "figure" }, figure),
    element("p", { class: "quiet" }, ...detail),
  );
}

function jobsTile() {
  const counts = [...grouped(jobs.rows, (job) => states.text(job))]
    .sort(([left], [right]) => STATES.indexOf(left) - STATES.indexOf(right))
    .flatMap(([state, rows]) => [stateLabel(state, `${wholeText(rows.length)} ${state}`), " "]);
  return tile("Jobs", wholeText(jobs.rows.length), ...counts);
}

function bestTile() {
  const [best] = ranked(jobs.rows, view.metric);
  if (best === undefined) return tile("Best", "–", "no job has finished with a value");
  const word = directions.get(view.metric.name) ? "Best" : "Highest";
  const which = pairsText(pairsOf(best, axes)) || names.text(best);
  const remark = remarks.get(view.metric.name);
  const detail = remark ? `${which}. ${remark}` : which;
  return tile(`${word} ${view.metric.name}`, shownText(view.metric, best), detail);
}

function timeTile() {
  if (devices.length === 0) return tile("Time", "–", "no job has started");
  const steps = sum(jobs.rows.map((job) => jobs.column("steps_done").number(job) || 0));
  const where = `${counted(steps, "step")} on ${counted(devices.length, "device")}`;
  return tile("Time", durationText(clock.total), where);
}

function packingTile() {
  const together = largest([0, ...devices.map(({ lanes }) => lanes)]);
  const best = largest(measurements.map(({ measured }) => measured));
  const gain = best > 0 ? `the best measured gain is ${gainText(best)}` : "no gain was measured";
  return tile("Most jobs on one device", wholeText(together), gain);
}

function showSummary() {
  const [first] = launches.column("time").numbers;
  const facts = [
    ...(first > 0 ? [dateText(first)] : []),
    ...launches.column("hardware").present.slice(0, 3),
    ...launches.column("packrun_version").present.map((version) => `packrun ${version}`),
    ...(data.leftOut ? [data.leftOut] : []),
  ];
  document.title = `${data.name} – packrun report`;
  byId("name").textContent = data.name;
  byId("about").textContent = facts.join(" · ");
  byId("tiles").replaceChildren(jobsTile(), bestTile(), timeTile(), packingTile());
}

// Connects the controls to the view, and the view to the sections.

function offer(id, columns) {
  const select = byId(id);
  select.append(...columns.map(({ name }) => element("option", {}, name)));
  select.selectedIndex = columns.indexOf(view[id]);
  select.parentElement.hidden = columns.length === 0;
  select.addEventListener("change", () => change({ [id]: columns[select.selectedIndex] }));
}

/** A filter that cannot be read leaves the jobs as they were. */
function applyFilter() {
  try {
    change({ rows: matchingJobs(byId("filter").value) });
  } catch (error) {
    if (!(error instanceof FilterError)) throw error;
    byId("filter").setAttribute("aria-invalid", true);
    byId("matches").textContent = error.message;
  }
}

function showMatches() {
  const all = counted(jobs.rows.length, "job");
  const isPart = view.rows.length < jobs.rows.length;
  const click = () => {
    byId("filter").value = "";
    applyFilter();
  };
  byId("filter").setAttribute("aria-invalid", false);
  byId("matches").replaceChildren(
    ...(isPart
      ? [`${wholeText(view.rows.length)} of ${all} `, element("button", { click }, "Clear")]
      : [all]),
  );
}

/** The action, put off until it has not been asked for in a moment. */
function debounced(action) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, 120);
  };
}

function exampleFilter() {
  const [best] = ranked(jobs.rows, view.metric);
  const limit =
    best === undefined ? "" : ` ${view.metric.name}>${shortText(view.metric.number(best) / 2, 1)}`;
  return `Filter by words, or by conditions such as state=done${limit}`;
}

offer("metric", metrics);
offer("colour", [...new Set([...axes, ...varying, states, ...metrics])]);
byId("filter").placeholder = exampleFilter();
byId("filter").addEventListener("input", debounced(applyFilter));
byId("along").addEventListener("change", showCurves);
byId("all-columns").addEventListener("change", () => showPage(listing.page));
byId("previous").addEventListener("click", () => showPage(listing.page - 1));
byId("next").addEventListener("click", () => showPage(listing.page + 1));
byId("zoom-out").addEventListener("click", () => {
  zoom = null;
  showTimeline();
});
addEventListener("keydown", ({ key }) => key === "Escape" && change({ chosen: null }));

// The palette, and the width that the panel leaves, must be settled before anything is drawn.
watch(["colour"], showColours);
watch(["chosen"], showDetail);
watch(["metric"], showSummary);
watch(["rows"], showMatches);
watch(["metric"], () => (listing.column = null));
watch(["rows", "metric"], showTable);
watch(["colour"], () => showPage(listing.page));
watch(["chosen"], markChosenRow);
watch(["rows", "metric", "colour", "chosen"], showCurves);
watch(["rows", "metric", "colour", "chosen"], showSettings);
watch(["chosen"], showSearches);
watch(["rows", "colour", "chosen"], showTimeline);
watch(["chosen"], showGains);
showFailures();
showProvenance();

let paintedWidth = document.body.clientWidth;
new ResizeObserver(() => {
  if (paintedWidth !== document.body.clientWidth) paintCharts();
  paintedWidth = document.body.clientWidth;
}).observe(document.body);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => paintCharts());

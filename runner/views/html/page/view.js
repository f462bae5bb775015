// What the reader has chosen, and who is to hear when that changes.

const view = {
  rows: jobs.rows, // the jobs that pass the filter
  metric: metrics.find(({ name }) => name === data.objective) ?? metrics[0],
  colour: axes[0] ?? states,
  chosen: null, // a job
};

const watchers = [];

/** Calls `show` now, and whenever one of those fields of the view changes. */
function watch(fields, show) {
  watchers.push({ fields, show });
  show();
}

function change(changes) {
  // The section that is being read stays in place while those above it change their height.
  const reading = [...document.querySelectorAll("section:not([hidden])")].findLast(
    (section) => scrollY > 0 && section.getBoundingClientRect().top < innerHeight / 2,
  );
  const top = reading?.getBoundingClientRect().top;
  Object.assign(view, changes);
  for (const { fields, show } of watchers) {
    if (fields.some((field) => field in changes)) show();
  }
  if (reading) scrollBy(0, reading.getBoundingClientRect().top - top);
}

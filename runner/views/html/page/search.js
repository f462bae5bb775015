// How far each `sweep.search` has come: every sample's score, and the best so far.

const sampleNumbers = jobs.column("search.sample");
const searchColumns = ["run", "name", "search.series", "search.sampler", "search.seed"].map((name) =>
  jobs.column(name),
);
const searches = [
  ...grouped(
    jobs.rows.filter((job) => sampleNumbers.text(job) !== ""),
    (job) => [...searchColumns, jobs.column("search.metric")].map((each) => each.code(job)).join(),
  ).values(),
];

/** A sample has no score unless each of its jobs has one. */
function samplesOf(rows, metric) {
  return [...grouped(rows, (job) => sampleNumbers.number(job))]
    .sort(([left], [right]) => left - right)
    .map(([number, members]) => ({
      number,
      members,
      value: sum(members.map((job) => score(metric, job))) / members.length,
      hasEnded: members.every((job) => !["pending", "running"].includes(states.text(job))),
    }));
}

function searchChart(rows) {
  const [, prefix, name] = /^(max:|min:)?(.*)$/s.exec(jobs.column("search.metric").text(rows[0]));
  const rises = prefix ? prefix === "max:" : directions.get(name) === "higher";
  const samples = samplesOf(rows, jobs.column(name));
  const scored = samples.filter(({ value }) => !Number.isNaN(value));
  if (scored.length === 0) return [];
  const lost = samples.filter(({ value, hasEnded }) => hasEnded && Number.isNaN(value));
  const leaders = [];
  for (const sample of scored) {
    const best = leaders.at(-1)?.value;
    if (best === undefined || (rises ? sample.value > best : sample.value < best)) {
      leaders.push(sample);
    }
  }
  const draw = (chart) => {
    const ends = [...leaders.slice(1), scored.at(-1)];
    const steps = leaders.flatMap((leader, place) =>
      [leader, ends[place]].map(({ number }) => [chart.x(number), chart.y(leader.value)]),
    );
    chart.line(steps, themeColour("ink"), { width: 1.5 });
    for (const { number, members, value } of [...scored, ...lost]) {
      const [job] = members;
      const isLost = Number.isNaN(value);
      const label = members.length > 1 ? `mean ${name}` : name;
      const describe = () => jobTooltip(job, [[label, isLost ? "–" : roundedText(value)]]);
      const edge = rises ? chart.bottom : chart.top;
      const mark = { x: chart.x(number), y: isLost ? edge : chart.y(value), job, describe };
      const isChosen = members.includes(view.chosen);
      const colour = themeColour(isChosen ? "ink" : isLost ? "quiet" : "accent");
      chart.dot(mark.x, mark.y, isChosen ? 5 : 3, colour);
      chart.marks.push(mark);
    }
  };
  // What all of its jobs have, and the other searches do not.
  const own = [...searchColumns, ...swept].filter(
    (column) =>
      column !== names &&
      rows.every((job) => column.code(job) === column.code(rows[0])) &&
      searches.some(([other]) => column.code(other) !== column.code(rows[0])),
  );
  const best = leaders.at(-1);
  return new Chart({
    title: [names.text(rows[0]), pairsText(pairsOf(rows[0], [...new Set(own)]))].join(" ").trim(),
    remark:
      `${scored.length + lost.length} of ${counted(samples.length, "sample")}; ` +
      `best ${name} ${roundedText(best.value)}, at ${best.number}`,
    x: linearScale(0, samples.length - 1, { whole: true }),
    y: scaleFor(
      scored.map(({ value }) => value),
      { linear: rises },
    ),
    draw,
  });
}

function showSearches() {
  byId("search").hidden = searches.length === 0;
  const note =
    "Each sample's score, in the order drawn, and the best so far. " +
    "Grey ones at the edge have no result.";
  showCharts("search", note, searches.flatMap(searchChart), "No sample has a score yet.");
}

// The chosen metric against each swept setting.

// A setting with more numbers than this gets a continuous axis.
const MOST_CATEGORIES = 8;

/** From -0.5 to 0.5, and evenly spread over any run of indices. */
const jitter = (index) => ((index * 0.618034 + 0.5) % 1) - 0.5;

/** The x scale, each job's position on it, and for categories the jobs in each. */
function layOut(column, rows) {
  const groups = [...grouped(rows, (job) => column.code(job))]
    .sort(([left], [right]) => left - right)
    .map(([, members]) => members);
  if (column.numeric && groups.length > MOST_CATEGORIES) {
    const numbers = groups.map(([job]) => column.number(job));
    const x = scaleFor(numbers, { whole: numbers.every(Number.isInteger) });
    return { x, groups: [], points: rows.map((job) => [job, column.number(job)]) };
  }
  const label = (job) => (column.numeric ? shortText(column.number(job), 3) : column.text(job));
  const labels = groups.map(([job]) =>
    column.text(job).length > 7 ? label(job) : column.text(job),
  );
  const points = groups.flatMap((members, place) =>
    members.map((job, index) => [job, place + 0.5 * jitter(index)]),
  );
  return { x: categoryScale(labels), groups, points };
}

function drawMean(chart, column, members, place) {
  const mean = sum(members.map((job) => view.metric.number(job))) / members.length;
  const [left, right, y] = [chart.x(place - 0.36), chart.x(place + 0.36), chart.y(mean)];
  chart.horizontal(y, left, right, themeColour("ink"), { width: 1.5 });
  const describe = () => [
    element("h3", {}, pairsText(pairsOf(members[0], [column]))),
    `${view.metric.name} has a mean of ${roundedText(mean)} over ${counted(members.length, "job")}`,
  ];
  chart.marks.push({ left, right, y, describe });
}

function settingChart(column, scored, y) {
  const { metric } = view;
  const rows = scored.filter((job) => column.text(job) !== "");
  if (rows.length === 0) return [];
  const { x, groups, points } = layOut(column, rows);
  // The mean of the survivors would flatter a value at which jobs diverge.
  const lost = view.rows.filter((job) => lacking.get(metric.name).has(job));
  const incomplete = new Set(lost.map((job) => column.code(job)));
  const draw = (chart) => {
    const radius = rows.length > 1500 ? 1.2 : rows.length > 200 ? 2.2 : 3.2;
    chart.pen.globalAlpha = rows.length > 1500 ? 0.5 : 0.8;
    for (const [job, position] of points) {
      const describe = () => jobTooltip(job, pairsOf(job, [metric]));
      const mark = { x: chart.x(position), y: chart.y(metric.number(job)), job, describe };
      chart.dot(mark.x, mark.y, radius, colourOf(job));
      chart.marks.push(mark);
    }
    chart.pen.globalAlpha = 1;
    groups.forEach((members, place) => {
      const hasMean = members.length > 1 && !incomplete.has(column.code(members[0]));
      if (hasMean) drawMean(chart, column, members, place);
    });
    const chosen = chart.marks.find(({ job }) => job === view.chosen);
    if (chosen) chart.dot(chosen.x, chosen.y, 5, themeColour("ink"));
  };
  return new Chart({ title: column.name, remark: x.isLog ? "log scale" : "", x, y, draw });
}

function showSettings() {
  const scored = view.rows.filter((job) => !Number.isNaN(score(view.metric, job)));
  if (scored.length === 0) {
    return showCharts("settings", "", [], "None of these jobs has finished with that metric.");
  }
  const { name } = view.metric;
  const scores = scored.map((job) => view.metric.number(job));
  const y = scaleFor(scores, { linear: directions.get(name) === "higher" });
  const absent = view.rows.length - scored.length;
  const note =
    `${name}${y.isLog ? ", on a log scale," : ""} against each swept setting. Bars mark means.` +
    (absent > 0 ? ` Left out, for having no result: ${counted(absent, "job")}.` : "") +
    (view.rows.some((job) => lacking.get(name).has(job)) ? " Their values get no bar." : "");
  const charts = axes.flatMap((column) => settingChart(column, scored, y));
  showCharts("settings", note, charts, "No setting is swept.");
}

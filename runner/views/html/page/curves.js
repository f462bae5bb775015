// Learning curves: a plot for each metric of the history.

const MOST_CURVES = 300;

const hasCurve = (job) => data.curves.starts[job + 1] > data.curves.starts[job];

/** [position, value] pairs. Of several points in one epoch, the last stands for it. */
function curveOf(job, values, positions) {
  const points = new Map();
  for (let at = data.curves.starts[job]; at < data.curves.starts[job + 1]; at++) {
    if (values[at] !== null && positions[at] !== null) points.set(positions[at], values[at]);
  }
  return [...points];
}

/** Spread evenly from the worst to the best, which is drawn last and so lies on top. */
function curvesToDraw(rows) {
  const order = [...new Set([...ranked(rows, view.metric), ...rows])].reverse();
  const count = Math.min(order.length, MOST_CURVES);
  const stride = (order.length - 1) / Math.max(count - 1, 1);
  return indices(count).map((index) => order[Math.round(index * stride)]);
}

function drawCurve(chart, { job, points }, count) {
  const path = points.map(([position, value]) => [
    chart.x(position),
    Math.max(chart.y(value), -1e4),
  ]);
  const isChosen = job === view.chosen;
  const colour = isChosen ? themeColour("ink") : colourOf(job);
  chart.pen.globalAlpha = isChosen ? 1 : count > 100 ? 0.45 : 0.75;
  chart.line(path, colour, { width: isChosen ? 2.5 : count > 100 ? 1 : 1.4 });
  chart.dot(...path.at(-1), count > 100 && !isChosen ? 1.2 : 2.2, colour);
  return path;
}

function curveChart({ name, values }, drawn, along) {
  const curves = drawn
    .map((job) => ({ job, points: curveOf(job, values, data.curves[along]) }))
    .filter(({ points }) => points.length > 0);
  if (curves.length === 0) return [];
  // A job on its way to infinity would flatten all other curves.
  const sound = curves.filter(({ job }) => states.text(job) !== "diverged");
  const heights = (sound.length > 0 ? sound : curves).flatMap(({ points }) =>
    points.map(([, value]) => value),
  );
  const y = scaleFor(heights, { linear: directions.get(name) === "higher" });
  const all = curves.flatMap(({ points }) => points);
  const draw = (chart) => {
    for (const curve of curves) {
      drawCurve(chart, curve, curves.length).forEach(([x, y], at) => {
        const [position, value] = curve.points[at];
        const describe = () =>
          jobTooltip(curve.job, [
            [along, wholeText(position)],
            [name, roundedText(value)],
          ]);
        chart.marks.push({ x, y, job: curve.job, describe });
      });
    }
  };
  const x = scaleFor(
    all.map(([position]) => position),
    { linear: true, whole: true },
  );
  return new Chart({ title: name, remark: y.isLog ? "log scale" : "", x, y, draw });
}

function showCurves() {
  const rows = view.rows.filter(hasCurve);
  const drawn = curvesToDraw(rows);
  const notes = [];
  if (drawn.length < rows.length) {
    notes.push(`${drawn.length} of ${counted(rows.length, "curve")}, spread from best to worst.`);
  }
  if (data.curves.most_points) notes.push(`Thinned to ${data.curves.most_points} points each.`);
  if (view.chosen !== null) drawn.push(view.chosen);
  const charts = data.curves.metrics.flatMap((each) =>
    curveChart(each, drawn, byId("along").value),
  );
  showCharts("curves", notes.join(" "), charts, "None of these jobs has a learning curve.");
}

// What the cost model predicted for each set of jobs, against what was then measured.

const measurements = decisions.rows
  .map((row) => ({
    row,
    predicted: decisions.column("predicted_gain").number(row),
    measured: decisions.column("measured_gain").number(row),
  }))
  .filter(
    ({ row, measured }) => actions.text(row) === "measure" && measured > 0 && measured < Infinity,
  );

function gainChart(pairs) {
  const top = largest([1, ...pairs.flatMap(({ predicted, measured }) => [predicted, measured])]);
  const scale = linearScale(0, top);
  const draw = (chart) => {
    const diagonal = [0, top].map((gain) => [chart.x(gain), chart.y(gain)]);
    chart.line(diagonal, themeColour("quiet"), { dashes: [4, 4] });
    const colour = themeColour("accent");
    chart.pen.globalAlpha = 0.7;
    for (const { row, predicted, measured } of pairs) {
      const describe = () => [
        element("h3", {}, decisions.column("device").text(row)),
        definitions([
          ["predicted", gainText(predicted)],
          ["measured", gainText(measured)],
        ]),
        decisions.column("reason").text(row),
      ];
      const mark = { x: chart.x(predicted), y: chart.y(measured), describe };
      chart.dot(mark.x, mark.y, 3.5, colour);
      chart.marks.push(mark);
    }
  };
  const error = sum(pairs.map(({ predicted, measured }) => Math.abs(predicted / measured - 1)));
  const remark = `${counted(pairs.length, "set")}, mean error ${Math.round((100 * error) / pairs.length)}%`;
  return new Chart({
    title: "measured ↑, predicted →",
    remark,
    height: 280,
    x: scale,
    y: scale,
    draw,
  });
}

function showGains() {
  const pairs = measurements.filter(({ predicted }) => Number.isFinite(predicted));
  const absence =
    measurements.length > 0
      ? "No gain was predicted for the sets of jobs that were measured."
      : "No jobs shared a GPU for long enough to be measured.";
  const note = "Over running in turn.";
  showCharts("gains", note, pairs.length > 0 ? [gainChart(pairs)] : [], absence);
}

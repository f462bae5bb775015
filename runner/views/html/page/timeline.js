// A plot for each device, with a bar for each turn that a job had on it.

let zoom = null; // [from, to] on the clock

function turnTooltip(turn, device) {
  const beside = device.turns.filter(
    (other) => other !== turn && other.start < turn.end && other.end > turn.start,
  );
  const company = [...grouped(beside, ({ job }) => names.text(job))]
    .sort(([, left], [, right]) => right.length - left.length)
    .map(([name, turns]) => `${wholeText(new Set(turns.map(({ job }) => job)).size)} ${name}`);
  return jobTooltip(turn.job, [
    ["started at", durationText(clock.at(turn.start))],
    [turn.isCutShort ? "cut short after" : "ran for", durationText(turn.end - turn.start)],
    ["shared with", company.slice(0, 6).join(", ") + (company.length > 6 ? ", …" : "") || "none"],
  ]);
}

function drawTurns(chart, device, matching) {
  const { pen } = chart;
  const pitch = (chart.bottom - chart.top) / device.lanes;
  const thickness = pitch >= 3 ? pitch - 1 : pitch;
  const ink = themeColour("ink");
  for (const turn of device.turns) {
    const left = Math.max(chart.x(clock.at(turn.start)), chart.left);
    const right = Math.min(chart.x(clock.at(turn.end)), chart.right);
    if (right < left) continue;
    const top = chart.bottom - (turn.lane + 1) * pitch;
    pen.globalAlpha = !matching.has(turn.job) ? 0.12 : turn.isCutShort ? 0.45 : 1;
    pen.fillStyle = turn.job === view.chosen ? ink : colourOf(turn.job);
    pen.fillRect(left, top, Math.max(right - left - (right - left > 4 ? 1 : 0), 1), thickness);
    const describe = () => turnTooltip(turn, device);
    chart.marks.push({ left, right, y: top + pitch / 2, job: turn.job, describe });
  }
  pen.globalAlpha = 1;
  for (const time of clock.breaks) chart.vertical(chart.x(time), ink, { dashes: [3, 3] });
}

function zoomByDragging(chart, [from, to]) {
  const timeAt = (x) => {
    const fraction = (x - chart.left) / (chart.right - chart.left);
    return from + (to - from) * Math.min(Math.max(fraction, 0), 1);
  };
  let anchor = null;
  const isDrag = (event) => anchor !== null && Math.abs(event.offsetX - anchor) > 5;
  chart.canvas.addEventListener("pointerdown", (event) => {
    anchor = event.offsetX;
    chart.canvas.setPointerCapture(event.pointerId);
  });
  chart.canvas.addEventListener("pointermove", (event) => {
    if (!isDrag(event)) return;
    chart.paint();
    chart.pen.fillStyle = "#8884";
    chart.pen.fillRect(anchor, chart.top, event.offsetX - anchor, chart.bottom - chart.top);
  });
  chart.canvas.addEventListener("pointercancel", () => (anchor = null));
  chart.canvas.addEventListener("pointerup", (event) => {
    if (isDrag(event)) {
      const [start, end] = [anchor, event.offsetX].sort((left, right) => left - right).map(timeAt);
      zoom = [start, Math.max(end, start + 1e-3)];
      showTooltip(event, null);
      showTimeline();
    }
    anchor = null;
  });
}

function showTimeline() {
  const span = zoom ?? [0, Math.max(clock.total, 1e-3)];
  const matching = new Set(view.rows);
  const tallest = devices.length > 1 ? 128 : 250;
  const charts = devices.map((device) => {
    const count = new Set(device.turns.map(({ job }) => job)).size;
    const chart = new Chart({
      title: device.name,
      remark: `${counted(count, "job")}, up to ${wholeText(device.lanes)} at once`,
      height: 30 + Math.min(22 * device.lanes, tallest),
      x: timeScale(...span),
      draw: (self) => drawTurns(self, device, matching),
    });
    zoomByDragging(chart, span);
    return chart;
  });
  const notes = ["Bars above one another shared the device. Drag to zoom."];
  if (allTurns.some(({ isCutShort }) => isCutShort)) notes.push("Pale turns were cut short.");
  if (clock.breaks.length > 0) notes.push("Dashes stand for the time between launches.");
  byId("zoom-out").hidden = !zoom;
  showCharts("timeline", notes.join(" "), charts, "No job has started.");
}

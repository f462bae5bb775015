// When each job was on which device. The table of jobs has only the last attempt, and earlier turns
// follow from the decisions.

const [decidedAt, actions] = ["time", "action"].map((name) => decisions.column(name));
const [startTimes, endTimes] = ["start_time", "end_time"].map((name) => jobs.column(name));

/** Each launch that did something, with the last moment at which it is known to have been alive. */
function activePeriods() {
  const starts = launches.column("time").numbers.filter(Number.isFinite);
  const moments = [decidedAt, startTimes, endTimes].flatMap(({ numbers }) => numbers);
  const periods = starts.map((start, row) => ({
    start,
    end: start + (launches.column("seconds").number(row) || 0),
  }));
  let current = 0;
  for (const time of Float64Array.from(moments.filter(Number.isFinite)).sort()) {
    while (periods[current + 1]?.start <= time) current++;
    if (periods.length > 0) periods[current].end = Math.max(periods[current].end, time);
  }
  return periods.filter(({ start, end }) => end > start);
}

const periods = activePeriods();
const periodEnd = (time) => periods.findLast(({ start }) => start <= time)?.end ?? time;

function turnsOf(job) {
  const turns = [];
  for (const row of decisionsOf[job]) {
    const [time, action, last] = [decidedAt.number(row), actions.text(row), turns.at(-1)];
    if (action === "start" || action === "pack") {
      if (last) last.end = Math.min(last.end, time);
      const device = decisions.column("device").text(row);
      turns.push({ job, device, start: time, end: periodEnd(time), isCutShort: true });
    } else if (last && ["undo", "move", "requeue", "eager"].includes(action)) {
      last.end = Math.min(last.end, time);
    } else if (last && action === "stay") {
      last.end = periodEnd(time);
    }
  }
  const start = startTimes.number(job);
  if (!Number.isFinite(start)) return turns;
  const device = `${jobs.column("host").text(job)}/${jobs.column("device_used").text(job)}`;
  const attempt = { job, device, start, end: endTimes.number(job) || periodEnd(start) };
  const announcement = turns.findLast((turn) => turn.start <= start);
  return [...turns.filter((turn) => turn !== announcement), attempt];
}

/** Counts from the first launch, and stands still while no launch is alive. */
function makeClock(turns) {
  const spans = [];
  for (const { start, end } of [...periods, ...turns].sort(
    (left, right) => left.start - right.start,
  )) {
    const last = spans.at(-1);
    if (last && start <= last.end) last.end = Math.max(last.end, end);
    else spans.push({ start, end, before: last ? last.before + last.end - last.start : 0 });
  }
  const at = (time) => {
    const span = spans.findLast(({ start }) => start <= time);
    return span ? span.before + Math.min(time, span.end) - span.start : 0;
  };
  return { at, total: at(Infinity), breaks: spans.slice(1).map(({ before }) => before) };
}

/** Gives each turn the first lane that is free, and returns how many lanes that takes. */
function assignLanes(turns) {
  const freeFrom = [];
  for (const turn of turns.sort((left, right) => left.start - right.start)) {
    const free = freeFrom.findIndex((time) => time <= turn.start);
    turn.lane = free >= 0 ? free : freeFrom.length;
    freeFrom[turn.lane] = turn.end;
  }
  return freeFrom.length;
}

const allTurns = jobs.rows.flatMap(turnsOf);
const clock = makeClock(allTurns);
const devices = [...grouped(allTurns, ({ device }) => device)]
  .map(([name, turns]) => ({ name, turns, lanes: assignLanes(turns) }))
  .sort((left, right) => left.name.localeCompare(right.name, "en", { numeric: true }));

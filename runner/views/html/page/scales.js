// A scale has `at(value)`, from 0 to 1 along its axis, and `ticks(most)`, of [value, text].

/** The least of 1, 2, 5, 10, 20... times a power of ten that is at least `least`. */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step);
  return indices(Math.max(Math.floor(high / step) - first + 1, 0)).map((at) => (first + at) * step);
}

function linearScale(low, high, { whole = false, margin = 0.04 } = {}) {
  // Values that differ only by rounding are drawn as one.
  const isFlat = high - low <= 1e-9 * Math.abs(high);
  const room = isFlat
    ? Math.max(Math.abs(high) / 10, whole || high === 0 ? 1 : 0)
    : (high - low) * margin;
  const [from, to] = [low - room, high + room];
  return {
    at: (value) => (value - from) / (to - from),
    ticks: (most) =>
      multiples(Math.max(roundStep((to - from) / most), whole ? 1 : 0), from, to).map((value) => [
        value,
        shortText(value),
      ]),
  };
}

function logScale(low, high) {
  const room = 0.04 * (Math.log10(high) - Math.log10(low));
  const [from, to] = [Math.log10(low) - room, Math.log10(high) + room];
  const at = (value) => (Math.log10(value) - from) / (to - from);
  const ticks = (most) => {
    const decades = to - from;
    const factors = 3 * decades <= most ? [1, 2, 5] : 2 * decades <= most ? [1, 3] : [1];
    return multiples(Math.ceil(decades / most), Math.floor(from), to)
      .flatMap((power) => factors.map((factor) => factor * 10 ** power))
      .filter((value) => at(value) >= 0 && at(value) <= 1)
      .map((value) => [value, shortText(value)]);
  };
  return { at, ticks, isLog: true };
}

/** Logarithmic where a linear scale would crowd most values at its low end. */
function scaleFor(values, options = {}) {
  const sorted = Float64Array.from(values).sort();
  const [low, middle, high] = [sorted[0], sorted[sorted.length >> 1], sorted.at(-1)];
  const isCrowded = low > 0 && high > 20 * low && middle < high / 5;
  return isCrowded && !options.linear ? logScale(low, high) : linearScale(low, high, options);
}

/** Its values are the places of the texts. */
function categoryScale(texts) {
  return {
    at: (place) => (place + 0.5) / texts.length,
    ticks: () => {
      const stride = Math.ceil(texts.length / 16);
      return texts.map((text, place) => [place, text]).filter(([place]) => place % stride === 0);
    },
    isCategorical: true,
  };
}

function timeScale(from, to) {
  const ticks = (most) => {
    const least = (to - from) / most;
    const clockSteps = [15, 30, 60, 120, 300, 600, 900, 1800, 3600];
    const step =
      least <= 10
        ? roundStep(least)
        : (clockSteps.find((each) => each >= least) ?? 3600 * roundStep(least / 3600));
    return multiples(step, from, to).map((time) => [
      time,
      step < 1 ? `${shortText(time)} s` : durationText(time),
    ]);
  };
  return { at: (time) => (time - from) / (to - from), ticks };
}

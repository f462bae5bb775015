// A job has the same colour in every plot: that of its value in the chosen column.

const CATEGORY_COLOURS = [
  ...["#3b76d6", "#ef8a24", "#2aa57a", "#d9485f", "#9168d0"],
  ...["#35b3d1", "#b8a021", "#e57fc0", "#96684a", "#7fb83f"],
  ...["#28518c", "#f2b98a", "#8fb8ec", "#8c2f5d"],
];
const RAMP_COLOURS = [
  [91, 75, 196],
  [44, 134, 214],
  [32, 171, 143],
  [196, 176, 32],
  [232, 106, 42],
];
const MISSING_COLOUR = "#98a0ad";

const themeColour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/** Past the list, hues go round by the golden angle, so that no two are the same. */
const categoryColour = (index) => CATEGORY_COLOURS[index] ?? `hsl(${index * 137.508} 45% 42%)`;

function rampColour(fraction) {
  const place = fraction * (RAMP_COLOURS.length - 1);
  const below = Math.min(Math.floor(place), RAMP_COLOURS.length - 2);
  const [from, to] = RAMP_COLOURS.slice(below);
  return `rgb(${from.map((part, at) => Math.round(part + (to[at] - part) * (place - below)))})`;
}

/** A colour for each of the column's values. Numbers go by rank, which suits any spacing. */
function paletteOf(column) {
  const steps = Math.max(column.present.length - 1, 1);
  // A canvas is far faster with a few colours than with thousands.
  const shades = indices(64).map((shade) => rampColour(shade / 63));
  return column.values.map((text, code) => {
    if (text === "") return MISSING_COLOUR;
    return column.numeric ? shades[Math.round((63 * code) / steps)] : categoryColour(code);
  });
}

let palette = [];
const colourOf = (job) => palette[view.colour.code(job)];

function swatch(background, kind = "") {
  const node = element("i", { class: `swatch ${kind}` });
  node.style.background = background;
  return node;
}

function legendItems() {
  const most = 14;
  const { values, present, numeric } = view.colour;
  if (numeric && present.length > most) {
    const ramp = `linear-gradient(to right, ${RAMP_COLOURS.map((parts) => `rgb(${parts})`)})`;
    const [least, greatest] = [present[0], present.at(-1)].map((text) =>
      shortText(Number(text), 3),
    );
    return [element("span", {}, least, swatch(ramp, "ramp"), greatest)];
  }
  const items = values
    .slice(0, most)
    .map((text, code) => element("span", {}, swatch(palette[code]), text || "none"));
  return values.length > most ? [...items, quiet(`and ${values.length - most} more`)] : items;
}

function showColours() {
  palette = paletteOf(view.colour);
  byId("legend").replaceChildren(quiet(view.colour.name), ...legendItems());
}

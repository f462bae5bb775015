// Elements and wording. Text only ever enters the page as text nodes, never as markup.

const byId = (id) => document.getElementById(id);

/** A child is a node or a string. An attribute that is a function is a listener. */
function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

const card = (...children) => element("div", { class: "card" }, ...children);
const quiet = (text) => element("span", { class: "quiet" }, text);
const emptyCard = (text) => card(quiet(text));

function definitions(pairs) {
  const items = pairs.flatMap(([term, text]) => [element("dt", {}, term), element("dd", {}, text)]);
  return element("dl", {}, ...items);
}

function fillSection(id, note, children) {
  byId(id).querySelector(".note").textContent = note;
  byId(id)
    .querySelector(".body")
    .replaceChildren(...children);
}

const wholeText = (number) => number.toLocaleString("en-US");
const counted = (count, noun) => `${wholeText(count)} ${noun}${count === 1 ? "" : "s"}`;
const gainText = (gain) => `${gain.toFixed(2)}×`;

/** As `packrun results` rounds a measurement. */
function roundedText(value) {
  const size = Math.abs(value);
  return size === 0 || (size >= 1e-3 && size < 1e6) ? value.toFixed(4) : value.toExponential(2);
}

function shortText(value, digits = 10) {
  const size = Math.abs(value);
  const short = Number(value.toPrecision(digits));
  if (size !== 0 && (size < 1e-3 || size >= 1e6)) return short.toExponential().replace("+", "");
  return size >= 1e3 && Number.isInteger(short) ? wholeText(short) : String(short);
}

function durationText(seconds) {
  if (seconds < 59.5) return `${Number(seconds.toPrecision(3))} s`;
  const [whole, unit, part] =
    seconds < 3599.5 ? [Math.round(seconds), "min", "s"] : [Math.round(seconds / 60), "h", "min"];
  return `${Math.floor(whole / 60)} ${unit}${whole % 60 ? ` ${whole % 60} ${part}` : ""}`;
}

function dateText(seconds) {
  const date = new Date(1000 * seconds);
  return Number.isNaN(date.getTime())
    ? "–"
    : date.toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "long" });
}

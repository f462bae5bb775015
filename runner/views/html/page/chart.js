// Plots are drawn on canvases, since tens of thousands of SVG elements would make the page slow.

const POINTER_REACH = 20;

function showTooltip(event, children) {
  const tooltip = byId("tooltip");
  tooltip.hidden = !children;
  if (!children) return;
  tooltip.replaceChildren(...children);
  const beside = (at, size, room) => Math.max(at + 14 + size < room ? at + 14 : at - 14 - size, 0);
  tooltip.style.left = `${beside(event.clientX, tooltip.offsetWidth, innerWidth)}px`;
  tooltip.style.top = `${beside(event.clientY, tooltip.offsetHeight, innerHeight)}px`;
}

function jobTooltip(job, pairs) {
  return [
    element("h3", {}, `${names.text(job)} `, quiet(ids.text(job))),
    definitions([...pairs, ["state", states.text(job)], ...pairsOf(job, swept)]),
  ];
}

/**
 * A card with a plot. `draw(chart)` paints it, and adds to `chart.marks` what can be pointed at:
 * {x, y} or {left, right, y}, with the `job` that a click chooses and `describe()` for a tooltip.
 */
class Chart {
  constructor({ title, remark = "", height = 210, x, y, draw }) {
    Object.assign(this, { height, xScale: x, yScale: y, draw, marks: [] });
    this.canvas = element("canvas", {
      role: "img",
      "aria-label": title,
      pointermove: (event) => {
        const mark = this.markAt(event);
        this.canvas.style.cursor = mark?.job >= 0 ? "pointer" : "";
        showTooltip(event, mark?.describe());
      },
      pointerleave: (event) => showTooltip(event, null),
      click: (event) => {
        const job = this.markAt(event)?.job;
        change({ chosen: job >= 0 ? job : null });
      },
    });
    this.canvas.style.height = `${height}px`;
    const caption = element("figcaption", {}, title, quiet(remark));
    this.node = element("figure", { class: "card" }, caption, this.canvas);
    this.node.chart = this;
  }

  x(value) {
    return this.left + this.xScale.at(value) * (this.right - this.left);
  }

  y(value) {
    return this.bottom - this.yScale.at(value) * (this.bottom - this.top);
  }

  markAt({ offsetX, offsetY }) {
    let [nearest, least] = [null, POINTER_REACH];
    for (const mark of this.marks) {
      const across = Math.max((mark.left ?? mark.x) - offsetX, offsetX - (mark.right ?? mark.x), 0);
      const distance = Math.hypot(across, mark.y - offsetY);
      if (distance <= least) [nearest, least] = [mark, distance];
    }
    return nearest;
  }

  paint() {
    const width = this.canvas.clientWidth;
    this.canvas.width = Math.round(width * devicePixelRatio);
    this.canvas.height = Math.round(this.height * devicePixelRatio);
    this.pen = this.canvas.getContext("2d");
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = `11px ${getComputedStyle(document.body).fontFamily}`;
    this.pen.lineJoin = "round";
    this.marks = [];
    this.paintAxes(width);
    this.pen.beginPath();
    this.pen.rect(this.left, 0, width, this.bottom + 3);
    this.pen.clip();
    this.draw(this);
  }

  paintAxes(width) {
    const { pen } = this;
    const widthOf = (ticks) =>
      largest([0, ...ticks.map(([, text]) => pen.measureText(text).width)]);
    const yTicks = this.yScale?.ticks(this.height / 36) ?? [];
    [this.left, this.right] = [widthOf(yTicks) + 8, width - 8];
    const xTicks = this.xScale.ticks(Math.max((this.right - this.left) / 56, 2));
    const room = (this.right - this.left) / xTicks.length;
    const isSlanted = this.xScale.isCategorical && widthOf(xTicks) > room - 6;
    const labelHeight = isSlanted ? 14 + 0.65 * Math.min(widthOf(xTicks), 80) : 20;
    [this.top, this.bottom] = [10, this.height - labelHeight];

    const rule = themeColour("rule");
    pen.fillStyle = themeColour("quiet");
    pen.textAlign = "right";
    for (const [value, text] of yTicks) {
      const y = Math.round(this.y(value)) + 0.5;
      this.horizontal(y, this.left, this.right, rule);
      pen.fillText(text, this.left - 6, y + 3.5);
    }
    for (const [value, text] of xTicks) {
      const x = Math.round(this.x(value)) + 0.5;
      if (!this.xScale.isCategorical) this.vertical(x, rule);
      if (isSlanted) {
        pen.save();
        pen.translate(x + 4, this.bottom + 10);
        pen.rotate(-0.7);
        // Paths mostly differ at their ends.
        pen.fillText(text.length > 15 ? `…${text.slice(-14)}` : text, 0, 0);
        pen.restore();
      } else {
        const half = pen.measureText(text).width / 2;
        pen.fillText(text, Math.min(Math.max(x, half) + half, width), this.bottom + 15);
      }
    }
  }

  line(points, colour, { width = 1, dashes = [] } = {}) {
    const { pen } = this;
    Object.assign(pen, { strokeStyle: colour, lineWidth: width });
    pen.setLineDash(dashes);
    pen.beginPath();
    for (const [x, y] of points) pen.lineTo(x, y);
    pen.stroke();
  }

  horizontal(y, left, right, ...look) {
    this.line([left, right].map((x) => [x, y]), ...look);
  }

  vertical(x, ...look) {
    this.line([this.top, this.bottom].map((y) => [x, y]), ...look);
  }

  dot(x, y, radius, colour) {
    const { pen } = this;
    pen.fillStyle = colour;
    // At this size a square looks round, and is several times faster.
    if (radius < 2) return pen.fillRect(x - radius, y - radius, 2 * radius, 2 * radius);
    pen.beginPath();
    pen.arc(x, y, radius, 0, 2 * Math.PI);
    pen.fill();
  }
}

/** Those out of sight take a later task each, so that the page answers the reader sooner. */
function paintCharts(within = document) {
  for (const figure of within.querySelectorAll("figure")) {
    const { top, bottom } = figure.getBoundingClientRect();
    if (bottom > 0 && top < innerHeight) figure.chart.paint();
    else requestAnimationFrame(() => setTimeout(() => figure.isConnected && figure.chart.paint()));
  }
}

/** `absence` is said in place of the plots if there are none. */
function showCharts(id, note, charts, absence) {
  const hasAny = charts.length > 0;
  fillSection(
    id,
    hasAny ? note : "",
    hasAny ? charts.map(({ node }) => node) : [emptyCard(absence)],
  );
  paintCharts(byId(id));
}

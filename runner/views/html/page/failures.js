// The jobs that went wrong, by cause.

const MOST_CAUSES = 100;

function allCauses() {
  const errors = jobs.column("error");
  const explained = data.causes.map(({ rows, varies }) => ({
    rows,
    varies,
    text: errors.text(rows[0]),
  }));
  const diverged = jobs.rows.filter((job) => states.text(job) === "diverged" && !errors.text(job));
  const divergence = { rows: diverged, text: "The loss stopped being finite." };
  return diverged.length > 0 ? [...explained, divergence] : explained;
}

/** The value that the jobs have in common, or their range if that is narrow, or nothing. */
function commonGround(column, rows) {
  const sorted = [...rows].sort((left, right) => column.code(left) - column.code(right));
  const [first, last] = [sorted[0], sorted.at(-1)];
  const spread = column.code(last) - column.code(first);
  if (column.text(last) === "") return [];
  if (spread === 0) return `${column.name} = ${shownText(column, first)}`;
  // A few jobs lie close together by chance.
  const isNarrow = column.numeric && rows.length >= 5 && spread < column.values.length / 3;
  return isNarrow
    ? `${column.name} from ${shownText(column, first)} to ${shownText(column, last)}`
    : [];
}

function causeCard({ rows, varies, text }) {
  const common = axes.flatMap((column) => commonGround(column, rows)).join(", ");
  const remarks = [
    ...(common ? [`${rows.length > 1 ? "All have" : "It has"} ${common}.`] : []),
    ...(varies ? ["Their messages differ in detail; this is the first."] : []),
  ];
  const click = () => {
    byId("filter").value = "";
    change({ rows });
    byId("jobs").scrollIntoView();
  };
  const state = states.text(rows[0]);
  return element(
    "div",
    { class: "card cause" },
    element("h3", {}, stateLabel(state, `${counted(rows.length, "job")} ${state}`)),
    element("button", { click }, "List"),
    element("p", { class: "quiet" }, remarks.join(" ")),
    element("pre", {}, text),
  );
}

function showFailures() {
  const causes = allCauses();
  const cards = causes.slice(0, MOST_CAUSES).map(causeCard);
  const note =
    cards.length < causes.length ? `The commonest ${cards.length} of ${causes.length} causes.` : "";
  fillSection("failures", note, cards.length > 0 ? cards : [emptyCard("No job has failed.")]);
}

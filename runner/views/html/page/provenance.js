// The manifests and the launches, folded away.

const folded = (title, content) =>
  element("details", { class: "card" }, element("summary", {}, title), content);

function showProvenance() {
  const manifests = runs.rows.map((row) => {
    const run = runs.column("run").text(row);
    const text = element("pre", {}, runs.column("manifest").text(row));
    return folded(run ? `Manifest of ${run}` : "Manifest", text);
  });
  const facts = [...launches.columns.values()].filter(({ name }) => name !== "time");
  const starts = launches.rows.map((row) =>
    folded(
      `Launch of ${dateText(launches.column("time").number(row))}`,
      definitions(pairsOf(row, facts)),
    ),
  );
  fillSection("provenance", "", [...manifests, ...starts]);
}

// Sorts a table by the heading that is clicked, and picks out the curves of the row that is.
(() => {
  const number = (text) => Number(text.split(" ± ")[0]);

  function order(a, b) {
    const difference = number(a) - number(b);
    return Number.isNaN(difference) ? a.localeCompare(b, "en", { numeric: true }) : difference;
  }

  function sort(heading) {
    const table = heading.closest("table");
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of table.querySelectorAll("th")) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const text = (row) => row.cells[heading.cellIndex].textContent.trim();
    const emptyLast = (a, b) => !text(a) - !text(b) || sign * order(text(a), text(b));
    table.tBodies[0].append(...[...table.tBodies[0].rows].sort(emptyLast));
  }

  function choose(point) {
    for (const row of document.querySelectorAll("[data-point]"))
      row.classList.toggle("chosen", row.dataset.point === point);
    for (const curve of document.querySelectorAll("[data-curve]"))
      curve.classList.toggle("dimmed", point !== null && curve.dataset.curve !== point);
  }

  for (const heading of document.querySelectorAll(".sortable th")) heading.onclick = () => sort(heading);
  for (const row of document.querySelectorAll("[data-point]"))
    row.onclick = () => choose(row.classList.contains("chosen") ? null : row.dataset.point);
})();

// A click on a column's heading sorts the table by it, and a second click reverses the order.
for (const heading of document.querySelectorAll("table.sortable th:has(button)")) {
  heading.addEventListener("click", () => {
    const ascending = heading.ariaSort !== "ascending";
    for (const other of heading.parentElement.children) other.ariaSort = null;
    heading.ariaSort = ascending ? "ascending" : "descending";
    const valueOf = (row) => row.cells[heading.cellIndex].dataset.value;
    const compare = (a, b) => a - b || a.localeCompare(b, undefined, { numeric: true });
    const body = heading.closest("table").tBodies[0];
    const rows = [...body.rows].sort((a, b) => compare(valueOf(a), valueOf(b)) * (ascending ? 1 : -1));
    body.append(...rows);
  });
}

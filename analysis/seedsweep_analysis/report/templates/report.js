// Sorting, filtering and saving. The page reads in full without this script.
const table = document.getElementById("experiments");
const rows = [...table.tBodies[0].rows];

function sortBy(heading) {
  const direction = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  const collator = new Intl.Collator(undefined, { numeric: true });
  rows.sort((first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
    if (!("value" in a.dataset)) return direction * collator.compare(a.textContent, b.textContent);
    const [x, y] = [a, b].map((cell) => Number(cell.dataset.value));
    // An undefined figure comes last in either direction.
    return isNaN(x) - isNaN(y) || direction * (x - y) || 0;
  });
  table.tBodies[0].append(...rows);
}

function save(button) {
  const content = button.previousElementSibling;
  const isPlot = content instanceof SVGElement;
  const text = isPlot ? new XMLSerializer().serializeToString(content) : content.textContent;
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  link.download = button.dataset.save;
  link.click();
}

function unfold(id) {
  let details = document.getElementById(id)?.closest("details");
  for (; details; details = details.parentElement.closest("details")) details.open = true;
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("#experiments th button")) sortBy(target.parentElement);
  if (target.matches("[data-save]")) save(target);
  if (target.matches("a[href^='#']")) unfold(target.hash.slice(1));
});

document.getElementById("filter")?.addEventListener("input", ({ target }) => {
  const words = target.value.toLowerCase().split(/\s+/);
  for (const row of rows) {
    const name = row.cells[0].textContent.toLowerCase();
    row.hidden = !words.every((word) => name.includes(word));
  }
});

unfold(location.hash.slice(1));

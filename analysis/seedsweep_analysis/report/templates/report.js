// Sorting, filtering, saving and unfolding. The page reads in full without this script.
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
    // An undefined statistic comes last in either direction.
    return isNaN(x) - isNaN(y) || direction * (x - y) || 0;
  });
  table.tBodies[0].append(...rows);
}

function filter() {
  const words = document.getElementById("filter").value.toLowerCase().split(/\s+/);
  const metric = document.getElementById("metric").value;
  for (const row of rows) {
    const [name, own] = [row.cells[0].textContent, row.cells[1].textContent];
    const chosen = metric ? own === metric : !row.matches(".other");
    row.hidden = !chosen || !words.every((word) => `${name} ${own}`.toLowerCase().includes(word));
  }
  const matches = rows.filter((row) => !row.hidden).length;
  const all = rows.filter((row) => !row.matches(".other")).length;
  document.getElementById("matches").value = `Showing ${matches} of ${all} experiment${all === 1 ? "" : "s"}`;
}

async function asPng(svg) {
  const image = new Image();
  image.src = `data:image/svg+xml,${encodeURIComponent(svg)}`;
  await image.decode();
  const canvas = document.createElement("canvas");
  [canvas.width, canvas.height] = [3 * image.width, 3 * image.height];
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return new Promise((done) => canvas.toBlob(done));
}

async function save(figure, format) {
  const content = figure.firstElementChild;
  const isPlot = content instanceof SVGElement;
  const text = isPlot ? new XMLSerializer().serializeToString(content) : content.textContent;
  const link = document.createElement("a");
  link.href = URL.createObjectURL(format === "png" ? await asPng(text) : new Blob([text], { type: "application/octet-stream" }));
  link.download = figure.dataset.file + (isPlot ? `.${format}` : "");
  link.click();
}

function unfold(id) {
  const target = document.getElementById(id);
  let details = target?.querySelector(":scope > details:has(h2)") ?? target?.closest("details");
  for (; details; details = details.parentElement.closest("details")) details.open = true;
}

document.addEventListener("click", (event) => {
  const { target } = event;
  if (target.matches("#experiments th button")) sortBy(target.parentElement);
  if (target.matches(".save button")) save(target.closest("figure"), target.textContent.toLowerCase());
  if (!target.matches("a[href^='#']")) return;
  const id = target.getAttribute("href").slice(1);
  unfold(id);
  // In a notebook's frame, the link itself would load the notebook.
  if (location.protocol === "about:") {
    event.preventDefault();
    document.getElementById(id).scrollIntoView();
  }
});
document.querySelector(".filters").addEventListener("input", filter);

// For browsers whose style sheets cannot unfold the page in print.
let folded = [];
addEventListener("beforeprint", () => {
  folded = document.querySelectorAll("details:not([open])");
  for (const details of folded) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of folded) details.open = false;
});

filter();
unfold(location.hash.slice(1));

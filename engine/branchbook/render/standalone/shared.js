// The page is readable without this script. It renders charts, copies code and saves blind votes.

document.body.classList.add("bb-has-script");

const darkScheme = matchMedia("screen and (prefers-color-scheme: dark)");
const renderedRows = new Set();
let loadPromise, deferred;

function decompressElement(id) {
  const binary = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

async function loadChartData() {
  const [plotly, json] = await Promise.all(["bb-plotly", "bb-deferred"].map(decompressElement));
  // Remove the element after it runs, or the browser's "Save page" would include plotly twice.
  document.body.appendChild(Object.assign(document.createElement("script"), { textContent: plotly })).remove();
  deferred = JSON.parse(json);
}

function renderChartRow(row) {
  const { below, [darkScheme.matches ? "dark" : "light"]: figures } = deferred[row.dataset.deferred];
  if (!renderedRows.has(row)) {
    row.innerHTML = '<div class="bb-chart"></div>'.repeat(figures.length);
    if (below && !row.nextElementSibling) row.insertAdjacentHTML("afterend", below);
    renderedRows.add(row);
  }
  structuredClone(figures).forEach(({ data, layout }, index) => {
    window.Plotly.newPlot(row.children[index], data, layout, { displayModeBar: false, responsive: true });
  });
}

const viewportObserver = new IntersectionObserver(
  async (entries) => {
    const rows = entries.filter((entry) => entry.isIntersecting).map((entry) => entry.target);
    if (rows.length) await (loadPromise ??= loadChartData());
    for (const row of rows) if (!renderedRows.has(row)) renderChartRow(row);
  },
  { rootMargin: "600px" },
);
for (const row of document.querySelectorAll(".bb-summary > [data-deferred]")) viewportObserver.observe(row);
document.addEventListener("toggle", ({ target }) => target.matches(".bb-compare[open]") && viewportObserver.observe(target.querySelector("[data-deferred]")), true);
// Printing uses the light theme and a different width.
for (const medium of [darkScheme, matchMedia("print")]) medium.addEventListener("change", () => renderedRows.forEach(renderChartRow));

document.addEventListener("click", async ({ target }) => {
  if (!target.matches(".bb-copy")) return;
  await navigator.clipboard.writeText(target.closest(".bb-code").querySelector("pre").textContent);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 1200);
});

// Distinguishes two voters with one name. It is stored, so that a vote after a reload replaces the earlier one.
function getVoterId(notebookId) {
  const newId = crypto.getRandomValues(new BigUint64Array(1))[0].toString(16);
  try {
    return (localStorage[`branchbook-voter-${notebookId}`] ??= newId);
  } catch {
    return newId; // A sandboxed frame has no storage.
  }
}

const form = document.getElementById("bb-voting");
if (form) {
  const votes = new Map();
  const voterId = getVoterId(form.dataset.notebook);
  const updateCount = () => (form.querySelector("output").value = `${votes.size} of ${form.querySelectorAll(".bb-ballot").length} voted`);
  let hasUnsavedVotes = false;
  updateCount();
  form.addEventListener("change", ({ target }) => {
    if (target.type !== "radio") return;
    const [among, best] = [target.dataset.among, target.value].map((ids) => ids.split(" ").filter(Boolean));
    votes.set(target.name, { cell: target.name, among, best, blind: true, created: new Date().toISOString() });
    form.querySelector(".bb-save").disabled = false;
    hasUnsavedVotes = true;
    updateCount();
  });
  // A click, since a sandboxed viewer may forbid submitting.
  form.querySelector(".bb-save").addEventListener("click", (event) => {
    event.preventDefault();
    if (!form.reportValidity()) return;
    const voter = form.elements.voter.value.trim();
    const file = { branchbook: "votes", version: 1, notebook: form.dataset.notebook, voter, voter_id: voterId, votes: [...votes.values()] };
    const href = URL.createObjectURL(new Blob([JSON.stringify(file, null, 1)], { type: "application/json" }));
    Object.assign(document.createElement("a"), { href, download: `votes-${voter}.json` }).click();
    hasUnsavedVotes = false;
  });
  addEventListener("beforeunload", (event) => hasUnsavedVotes && window === top && event.preventDefault());
}

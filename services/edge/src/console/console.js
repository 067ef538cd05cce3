// @ts-check
// Every page works without this script, except for inbox polling and file upload in the playground.

const POLL_INTERVAL_MILLIS = 2000;
const BUTTON_DISABLE_MILLIS = 1000;
const MIN_STACKED_COLUMN_COUNT = 4;

/** @param {number} milliseconds */
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** @param {ParentNode} root */
function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const format = /** @type {const} */ ({ dateStyle: "medium", timeStyle: "short" });
    time.textContent = new Date(time.dateTime).toLocaleString(document.documentElement.lang, format);
  }
}

/**
 * On a narrow screen, the style sheet shows each row of a wide table as a list, where a cell needs its heading.
 * @param {HTMLTableElement} table
 */
function labelCells(table) {
  const columns = table.querySelectorAll("th");
  if (columns.length < MIN_STACKED_COLUMN_COUNT) return;
  for (const cell of table.querySelectorAll("td")) {
    if (cell.textContent?.trim()) cell.dataset.column = columns[cell.cellIndex].textContent ?? "";
  }
  table.classList.add("stacked");
}

/** @param {HTMLElement} list */
async function pollInbox(list) {
  // The list must not be replaced while the user is about to click one of its buttons.
  const isInUse = () => list.querySelector("form:hover, :focus");
  const getHeadingText = () => Array.from(list.querySelectorAll("h2"), (heading) => heading.textContent).join(", ");
  // Screen readers announce a live region only if the element persists across the update.
  const status = Object.assign(document.createElement("p"), { className: "spoken", role: "status" });
  list.after(status);

  const refreshList = async () => {
    if (document.hidden || isInUse()) return;
    const response = await fetch("/console/waiting", { redirect: "manual" });
    if (response.type === "opaqueredirect") return location.reload();
    if (!response.ok) throw new Error(response.statusText);
    const updatedList = document.createElement("div");
    updatedList.innerHTML = await response.text();
    showLocalTimes(updatedList);
    list.classList.remove("stale");
    if (updatedList.innerHTML === list.innerHTML || isInUse()) return;
    list.replaceChildren(...updatedList.childNodes);
    status.textContent = getHeadingText();
    // Touch input has no hover state, so the next tap may be meant for a button that has just been replaced.
    const buttons = list.querySelectorAll("button");
    for (const button of buttons) button.disabled = true;
    await sleep(BUTTON_DISABLE_MILLIS);
    for (const button of buttons) button.disabled = false;
  };
  for (;;) {
    await sleep(POLL_INTERVAL_MILLIS);
    await refreshList().catch(() => list.classList.add("stale"));
  }
}

/**
 * @param {HTMLInputElement} input
 * @param {HTMLElement} results
 */
function registerFileHandlers(input, results) {
  /** @param {File | undefined} file */
  const scanFile = async (file) => {
    if (!file) return;
    results.textContent = `${file.name}…`;
    const agent = document.querySelector("#agent");
    const query = new URLSearchParams({ agent: agent instanceof HTMLInputElement ? agent.value : "" });
    try {
      const response = await fetch(`/console/playground/file?${query}`, { method: "POST", body: file });
      if (response.redirected) return location.reload();
      results.innerHTML = await response.text();
      results.prepend(Object.assign(document.createElement("p"), { textContent: file.name }));
    } catch (error) {
      results.textContent = `${file.name}: ${error}`;
    }
  };
  input.addEventListener("change", () => scanFile(input.files?.[0]));
  document.addEventListener("dragover", (event) => event.preventDefault());
  document.addEventListener("drop", (event) => {
    if (event.dataTransfer?.files.length) event.preventDefault();
    scanFile(event.dataTransfer?.files[0]);
  });
}

showLocalTimes(document);
document.querySelectorAll("table").forEach(labelCells);
const inboxList = document.getElementById("waiting");
if (inboxList) pollInbox(inboxList);
const fileInput = document.getElementById("file");
const resultsContainer = document.getElementById("verdicts");
if (fileInput instanceof HTMLInputElement && resultsContainer) registerFileHandlers(fileInput, resultsContainer);

// Keyboard triage, decisions and undo, in the inbox and on a finding's page.

import { POLL_INTERVAL_MS, callApi, refreshPage, showError, showToast } from "./console.js";

const MAX_UNDO_COUNT = 20;
const getElement = (id) => document.getElementById(id);
const isInbox = Boolean(getElement("inbox"));
const listRows = () => [...document.querySelectorAll("#inbox [data-id]")];
const findRow = (id) => listRows().find((row) => row.dataset.id === id);
const listSelectedIds = () => listRows().filter((row) => row.querySelector(":checked")).map((row) => row.dataset.id);
const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Kept per tab, so that the position and undo survive navigation between the inbox and its findings.
const state = JSON.parse(sessionStorage.getItem("triage")) ?? { inboxUrl: "/", ids: [], undoStack: [] };
addEventListener("pagehide", () => sessionStorage.setItem("triage", JSON.stringify(state)));
addEventListener("pageshow", (event) => event.persisted && location.reload());

// Actions run in order, so that keys typed ahead apply to the rows that the analyst expects.
let pendingActions = Promise.resolve();
function enqueueAction(action) {
  pendingActions = pendingActions.then(action).catch(showError).finally(() => (getElement("main").ariaBusy = null));
}

function setCurrentRow(row, { moveFocus = false } = {}) {
  document.querySelector(".current")?.classList.remove("current");
  row?.classList.add("current");
  state.currentId = row?.dataset.id;
  if (moveFocus) {
    row?.querySelector("a").focus({ preventScroll: true });
    row?.scrollIntoView({ block: "nearest" });
  }
}

function updateDecisionBar() {
  const bar = getElement("decision-bar");
  if (!bar) return;
  const count = listSelectedIds().length;
  bar.hidden = !listRows().length;
  bar.classList.toggle("has-selection", count > 0);
  getElement("selection-count").textContent = count ? `${count} selected` : "Highlighted finding";
  if (!bar.hidden) getElement("select-all").checked = count === listRows().length;
}

function selectRows(rows, isSelected) {
  for (const checkbox of rows.map((row) => row?.querySelector("input"))) {
    if (checkbox) checkbox.checked = isSelected ?? !checkbox.checked;
  }
  updateDecisionBar();
}

function initializeInbox(currentId) {
  state.inboxUrl = location.href;
  state.ids = listRows().map((row) => row.dataset.id);
  setCurrentRow(findRow(currentId) ?? listRows()[0]);
  updateDecisionBar();
}

/** Refresh, and keep the selection, the current row and the scroll position. */
async function refreshView(preferredId = state.currentId) {
  if (!isInbox) return refreshPage();
  const index = state.ids.indexOf(state.currentId);
  const candidateIds = [preferredId, ...state.ids.slice(index), ...state.ids.slice(0, index).reverse()];
  const selectedIds = listSelectedIds();
  const hadFocus = getElement("inbox").contains(document.activeElement);
  const offsets = listRows().map((row) => [row.dataset.id, row.getBoundingClientRect().top]);
  const isScrolled = offsets[0]?.[1] < 0;
  await refreshPage();
  getElement("new-findings").hidden = true;
  selectRows(selectedIds.map(findRow), true);
  initializeInbox(candidateIds.find(findRow));
  const anchor = isScrolled && offsets.find(([id, top]) => top >= 0 && findRow(id));
  if (anchor) scrollBy(0, findRow(anchor[0]).getBoundingClientRect().top - anchor[1]);
  if (hadFocus) findRow(state.currentId)?.querySelector("a").focus({ preventScroll: true });
}

async function recordDecision(verdict) {
  const selectedIds = listSelectedIds();
  const ids = selectedIds.length ? selectedIds : [state.currentId];
  if (!ids[0] || !getElement("comment")) return;
  getElement("main").ariaBusy = "true";
  const { decision_ids: decisionIds, superseded } = await callApi("POST", "/api/v1/decisions", {
    finding_ids: ids,
    verdict,
    class_name: verdict === "malicious" ? getElement("class-name").value : "",
    comment: getElement("comment").value,
  });
  getElement("class-name").value = getElement("comment").value = "";
  state.undoStack = [...state.undoStack, { decisionIds, findingId: ids[0] }].slice(-MAX_UNDO_COUNT);
  selectRows(listRows(), false);
  const authors = [...new Set(superseded.map((decision) => `${decision.author} (${decision.verdict})`))];
  const note = authors.length ? ` This supersedes ${authors.join(", ")}.` : "";
  const action = { textContent: "Undo", onclick: () => enqueueAction(undoLastDecision) };
  showToast(`Marked ${formatCount(ids.length, "finding")} ${verdict}.${note}`, { action });
  await refreshView();
}

async function undoDecisions(decisionIds, findingId) {
  await callApi("POST", "/api/v1/decisions/undo", { decision_ids: decisionIds });
  showToast(`Undid ${formatCount(decisionIds.length, "decision")}.`);
  await refreshView(findingId);
}

async function undoLastDecision() {
  const last = state.undoStack.at(-1);
  if (!last) return showToast("Nothing to undo.");
  await undoDecisions(last.decisionIds, last.findingId);
  state.undoStack.pop();
}

function moveToFinding(step) {
  if (!isInbox) return getElement(step > 0 ? "next-link" : "previous-link").click();
  const row = listRows()[state.ids.indexOf(state.currentId) + step];
  if (row) setCurrentRow(row, { moveFocus: true });
  else if (step > 0) document.querySelector("[rel=next]")?.focus();
}

async function checkForNewFindings() {
  if (document.hidden) return;
  const counts = await callApi("GET", getElement("inbox").dataset.countsUrl);
  const count = Object.values(counts).reduce((sum, value) => sum + value, 0);
  Object.assign(getElement("new-findings"), { hidden: !count, textContent: `Show ${formatCount(count, "new finding")}` });
}

const QUEUED_SHORTCUTS = {
  j: () => moveToFinding(1),
  k: () => moveToFinding(-1),
  x: () => selectRows([findRow(state.currentId)]),
  a: () => getElement("select-all")?.click(),
  m: () => recordDecision("malicious"),
  b: () => recordDecision("benign"),
  u: () => recordDecision("unsure"),
  z: undoLastDecision,
  i: () => getElement("inbox-link")?.click(),
};
// Focus must move at once, or the text typed next would run as shortcuts.
const IMMEDIATE_SHORTCUTS = {
  c: () => getElement("comment")?.focus(),
  "/": () => getElement("search")?.select(),
  "?": () => getElement("shortcuts").togglePopover(),
};

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("input:not([type=checkbox]), select, textarea")) {
    if (key === "Escape" || (key === "Enter" && !target.form)) target.blur();
    return;
  }
  if (key === "Enter" && target === document.body) {
    enqueueAction(() => findRow(state.currentId)?.querySelector("a").click());
  } else if (key in IMMEDIATE_SHORTCUTS) {
    event.preventDefault();
    IMMEDIATE_SHORTCUTS[key]();
  } else if (key in QUEUED_SHORTCUTS && (!event.repeat || "jk".includes(key))) {
    enqueueAction(QUEUED_SHORTCUTS[key]);
  }
});

document.addEventListener("click", ({ target, detail: clickCount }) => {
  const { verdict, undo } = target.closest("button")?.dataset ?? {};
  const row = target.closest("#inbox [data-id]");
  if (row) setCurrentRow(row);
  // The second click of a double click would decide the next finding.
  if (verdict && clickCount < 2) enqueueAction(() => recordDecision(verdict));
  if (undo) enqueueAction(() => undoDecisions([Number(undo)]));
  if (target.id === "new-findings") enqueueAction(() => refreshView());
  if (target.id === "select-all") selectRows(listRows(), target.checked);
  updateDecisionBar();
});

if (isInbox) {
  const previousId = state.inboxUrl === location.href ? state.currentId : undefined;
  initializeInbox(previousId);
  findRow(previousId)?.scrollIntoView({ block: "nearest" });
  document.addEventListener("focusin", ({ target }) => {
    const row = target.closest("#inbox [data-id]");
    if (row) setCurrentRow(row);
  });
  setInterval(() => checkForNewFindings().catch(showError), POLL_INTERVAL_MS);
} else {
  state.currentId = getElement("finding").dataset.id;
  getElement("inbox-link").href = state.inboxUrl;
  const index = state.ids.indexOf(state.currentId);
  for (const [linkId, id] of [["previous-link", state.ids[index - 1]], ["next-link", state.ids[index + 1]]]) {
    if (index >= 0 && id) Object.assign(getElement(linkId), { href: `/findings/${id}`, hidden: false });
  }
}

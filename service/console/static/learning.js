// The Questions, Models and Upload pages: answers by key, file uploads and job progress.

import { callApi, showError, showToast } from "./console.js";

const JOB_POLL_INTERVAL_MS = 1000;
const question = document.getElementById("question");
let isBusy = false;

/** Run `action`, which returns a message, and show that message on the reloaded page. */
async function runAndReload(action) {
  if (isBusy) return;
  isBusy = true;
  try {
    sessionStorage.setItem("message", await action());
    location.reload();
  } catch (error) {
    isBusy = false;
    showError(error);
  }
}

function answerQuestion(verdict) {
  runAndReload(async () => {
    const className = verdict === "malicious" ? document.getElementById("class-name").value : "";
    const body = { verdict, class_name: className, comment: document.getElementById("comment").value };
    const result = await callApi("POST", question.dataset.url, body);
    sessionStorage.setItem("last-answer", result.decision_ids[0]);
    return `Answered: ${verdict}.`;
  });
}

function undoAnswer(decisionId = sessionStorage.getItem("last-answer")) {
  if (!decisionId || location.pathname !== "/questions") return;
  runAndReload(async () => {
    await callApi("DELETE", `/api/v1/answers/${decisionId}`);
    sessionStorage.removeItem("last-answer");
    return "Undone.";
  });
}

document.addEventListener("click", ({ target }) => {
  const { verdict, undo } = target.closest("button")?.dataset ?? {};
  if (verdict) answerQuestion(verdict);
  if (undo) undoAnswer(undo);
});

document.addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || !/^([a-z]|Escape)$/.test(event.key)) return;
  if (event.target.matches("input:not([type=file])")) {
    if (event.key === "Escape") event.target.blur();
  } else if (event.key === "z") undoAnswer();
  else if (event.key === "c") {
    event.preventDefault();
    document.getElementById("comment")?.focus();
  } else document.querySelector(`[aria-keyshortcuts="${event.key}"], [data-key="${event.key}"]`)?.click();
});

function describeImport({ finding_count, flow_count, unchanged_count, skipped }) {
  const counts = `Imported labels: ${finding_count} on findings, ${flow_count} on flows; ${unchanged_count} unchanged.`;
  return skipped.length ? `${counts} ${skipped.length} skipped, such as ${skipped[0]}.` : counts;
}

for (const input of document.querySelectorAll("[data-upload]")) {
  for (const name of ["dragenter", "dragleave", "drop"]) {
    input.addEventListener(name, () => input.parentElement.classList.toggle("dragging", name === "dragenter"));
  }
  input.addEventListener("change", async () => {
    const [file] = input.files;
    if (!file) return;
    try {
      if (file.size > input.dataset.maxBytes) {
        throw new Error(`${file.name} has ${file.size} bytes; the limit is ${input.dataset.maxBytes}.`);
      }
      showToast(`Uploading ${file.name}…`);
      const url = `${input.dataset.upload}?${new URLSearchParams({ name: file.name })}`;
      const result = await callApi("POST", url, file);
      if (result.skipped) sessionStorage.setItem("message", describeImport(result));
      location.reload();
    } catch (error) {
      document.getElementById("toast").replaceChildren();
      document.getElementById("upload-error").textContent = error.message;
      input.value = "";
    }
  });
}

async function followJob(element) {
  try {
    const job = await callApi("GET", `/api/v1/jobs/${element.dataset.job}`);
    if (job.state !== "running") return location.reload();
    element.querySelector("progress").value = job.progress;
    element.querySelector("p").textContent = job.message;
  } catch (error) {
    element.querySelector("p").textContent = error.message;
  }
  setTimeout(followJob, JOB_POLL_INTERVAL_MS, element);
}
document.querySelectorAll("[data-job]").forEach(followJob);

const message = sessionStorage.getItem("message");
if (message) {
  sessionStorage.removeItem("message");
  const isAnswer = message.startsWith("Answered");
  showToast(message, { action: isAnswer && { textContent: "Undo (z)", onclick: () => undoAnswer() } });
}

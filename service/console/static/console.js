// What every page shares: API calls, forms that submit to the API, refreshing, messages and the theme.

export const POLL_INTERVAL_MS = 10_000;
const TOAST_DURATION_MS = 8000;
let toastTimer;

export async function callApi(method, url, body) {
  const isFile = body instanceof File;
  const headers = {
    "Content-Type": isFile ? "application/octet-stream" : "application/json",
    "X-CSRF-Token": document.querySelector("meta[name=csrf-token]").content,
  };
  const response = await sendRequest(url, { method, headers, body: isFile ? body : body && JSON.stringify(body) });
  const result = await response.json().catch(() => null);
  if (!response.ok) throw new Error(result?.detail ?? `The console answered with status ${response.status}.`);
  return result;
}

async function sendRequest(url, options) {
  try {
    return await fetch(url, options);
  } catch {
    throw new Error("The console cannot be reached. Check that it is running, then try again.");
  }
}

/** Replace each `data-refresh` element with the element of the same id in a new copy of the page. */
export async function refreshPage() {
  const response = await sendRequest(location.href);
  if (response.redirected) throw new Error("The session has ended. Reload the page to sign in.");
  if (!response.ok) throw new Error(`The page could not be refreshed: status ${response.status}.`);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const element of document.querySelectorAll("[data-refresh]")) {
    const replacement = page.getElementById(element.id);
    if (!element.isEqualNode(replacement)) element.replaceWith(replacement);
  }
}

/** `action` is an optional button: its label and its click handler. */
export function showToast(message, { isError = false, action } = {}) {
  const toast = document.getElementById("toast");
  toast.className = isError ? "error" : "success";
  toast.replaceChildren(message);
  if (action) toast.append(Object.assign(document.createElement("button"), action));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), TOAST_DURATION_MS);
}

export function showError(error, form) {
  const alert = form?.querySelector("[role=alert]");
  if (alert) alert.textContent = error.message;
  else showToast(error.message, { isError: true });
}

// <form data-api="METHOD URL"> sends its fields as JSON, then opens `data-next` or reloads.
// learning.js shows its `data-message` on that page.
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.api) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  try {
    const [method, url] = form.dataset.api.split(" ");
    await callApi(method, url, Object.fromEntries(new FormData(form, event.submitter)));
    if (form.dataset.message) sessionStorage.setItem("message", form.dataset.message);
    if (form.dataset.next) location.assign(form.dataset.next);
    else location.reload();
  } catch (error) {
    showError(error, form);
    form.ariaBusy = null;
  }
});

// Keeps blank filters out of the URL.
document.querySelector("form[role=search]")?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

// A preview describes the values that were submitted, so an edit removes it.
document.querySelector("form[data-preview]")?.addEventListener("input", () => {
  document.getElementById("preview")?.remove();
});

document.getElementById("theme-toggle").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  document.cookie = `flowsift-theme=${dataset.theme}; path=/; max-age=31536000; samesite=lax`;
});

if (document.querySelector("[data-poll]")) {
  setInterval(() => document.hidden || refreshPage().catch(showError), POLL_INTERVAL_MS);
}

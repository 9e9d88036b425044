import { callApi, showError } from "./console.js";

const form = document.getElementById("sign-in");
const nextUrl = URL.parse(new URLSearchParams(location.search).get("next") ?? "/", location.origin);
form.dataset.next = nextUrl?.origin === location.origin ? nextUrl.href : "/";

// The token is in the fragment, which no request, log or link preview contains.
async function signInWithLink() {
  const token = location.hash.slice(1);
  if (!token) return;
  history.replaceState(null, "", location.pathname);
  try {
    await callApi("POST", "/api/v1/session/link", { token });
    location.replace(form.dataset.next);
  } catch (error) {
    showError(error, form);
  }
}

addEventListener("hashchange", signInWithLink);
signInWithLink();

// The survey works without this file. It adds keys, keeps the page while the survey cannot be
// reached, and keeps a draft of the closing answer.

const TIMEOUT_MS = 15_000;
const form = document.querySelector("form");
const unsent = document.querySelector("#unsent");
const text = document.querySelector("textarea");
const draft = form.elements.page?.value;

// The next page can load between the two clicks of a double click.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("textarea")) return;
  // Enter belongs to whichever button or link has the focus.
  if (event.key === "Enter" && event.target !== document.body) return;
  const key = event.key.toLowerCase();
  const button = [...document.querySelectorAll("[aria-keyshortcuts]")].find((candidate) =>
    candidate.getAttribute("aria-keyshortcuts").toLowerCase().split(" ").includes(key),
  );
  if (!button) return;
  event.preventDefault();
  if (!event.repeat) button.click();
});

form.addEventListener("submit", async function send(event) {
  event.preventDefault();
  const button = event.submitter;
  // An answer's button fades in, and until it has, the question cannot have been read.
  if (form.ariaBusy === "true" || button?.getAnimations().length) return;
  form.ariaBusy = "true";
  unsent.hidden = true;
  const body = new URLSearchParams(new FormData(form));
  if (button?.name) body.set(button.name, button.value);
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const reply = await fetch("./", { method: "POST", body, redirect: "manual", signal }).catch(() => null);
  if (reply?.type === "opaqueredirect") {
    if (text && button?.value !== "back") sessionStorage.removeItem(draft);
    location.replace("./");
  } else if (reply?.status === 400) {
    // The browser sends it again itself, to show the page that says why.
    form.removeEventListener("submit", send);
    form.requestSubmit(button);
  } else {
    form.ariaBusy = "false";
    unsent.hidden = false;
    unsent.scrollIntoView({ block: "nearest" });
  }
});

if (text) {
  text.value ||= sessionStorage.getItem(draft) ?? "";
  text.addEventListener("input", () => sessionStorage.setItem(draft, text.value));
}

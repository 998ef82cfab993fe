// The survey works without this file. It adds keys, and keeps a draft of the closing answer.

// The next page can load between the two clicks of a double click.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("textarea")) return;
  const key = event.key.toLowerCase();
  const button = [...document.querySelectorAll("[aria-keyshortcuts]")].find((candidate) =>
    candidate.getAttribute("aria-keyshortcuts").toLowerCase().split(" ").includes(key),
  );
  if (!button) return;
  event.preventDefault();
  if (!event.repeat) button.click();
});

const text = document.querySelector("textarea");
if (text) {
  const draft = text.form.elements.page.value;
  text.value ||= sessionStorage.getItem(draft) ?? "";
  text.addEventListener("input", () => sessionStorage.setItem(draft, text.value));
  text.form.addEventListener("submit", () => sessionStorage.removeItem(draft));
}

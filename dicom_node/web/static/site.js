// Conveniences for every page, declared by attributes. The pages work without them.

// <form data-confirm="Question?">
addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// <input data-key="/"> takes the focus on that key; j and k move through <table data-rows>.
addEventListener("keydown", (event) => {
  const typing = event.target.matches("input, select, textarea");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const links = [...document.querySelectorAll("[data-rows] tr")]
    .map((row) => row.querySelector("a"))
    .filter(Boolean);
  const step = { j: 1, k: -1 }[event.key];
  const target = step
    ? links[links.indexOf(document.activeElement) + step]
    : document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  if (target) {
    event.preventDefault();
    target.focus();
  }
});

// Signing out discards unsigned comments.
addEventListener("submit", (event) => {
  if (event.target.matches('[action="/logout"]')) sessionStorage.clear();
});

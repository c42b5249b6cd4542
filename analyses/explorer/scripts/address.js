// The address is the page's only state: `#view?name=value&...`. Everything is drawn from it.

let address = parseAddress(location.hash);

function parseAddress(hash) {
  const [, view, query] = hash.match(/^#?([^?]*)\??(.*)$/s);
  return { ...Object.fromEntries(new URLSearchParams(query)), view: view || "overview" };
}

function formatAddress({ view, ...values }) {
  const query = new URLSearchParams(Object.entries(values).filter(([, value]) => (value ?? "") !== ""));
  return query.size ? `#${view}?${query}` : `#${view}`;
}

const linkTo = (changes) => formatAddress({ ...address, ...changes });

/** Small moves, such as to the next sentence, `replace` the address, so that Back skips them. */
function go(hash, { replace = false } = {}) {
  const method = replace || hash === formatAddress(address) ? "replaceState" : "pushState";
  address = parseAddress(hash);
  // In full, since in a notebook's frame a relative address would mean the notebook's own.
  history[method](null, "", location.href.split("#")[0] + hash);
  dispatchEvent(new Event("address"));
}

addEventListener("hashchange", () => go(location.hash || "#overview", { replace: true }));
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(link.getAttribute("href"));
});

// Shows the view that the address names.

const DRAW = new Map([
  ["sentences", showAllSentences],
  ["read", showReader],
]);
let shownView = null;

async function showView() {
  const wanted = address;
  const views = [...document.querySelectorAll(".view")];
  const view = views.find(({ dataset }) => dataset.view === address.view) ?? views[0];
  document.body.ariaBusy = "true";
  for (const other of views) other.hidden = other !== view;
  for (const link of document.querySelectorAll("nav a")) {
    const isCurrent = parseAddress(link.getAttribute("href")).view === view.dataset.view;
    setAttribute(link, "aria-current", isCurrent && "page");
    // So that its tab leads back to the same place.
    if (isCurrent) link.setAttribute("href", formatAddress({ ...address, view: view.dataset.view }));
  }
  if (view !== shownView && shownView) view.focus(); // so that the arrow keys scroll it
  if (run && view !== shownView) showListOnPhone(false);
  shownView = view;
  if (run) await DRAW.get(view.dataset.view)?.();
  if (wanted === address) document.body.ariaBusy = "false";
}

async function start() {
  setUpFigures();
  if ($("block-index")) {
    await loadIndex();
    setUpList();
    showTopSentences();
    $("read-steered")?.setAttribute("href", linkToSteered());
  }
  addEventListener("address", showView);
  await showView();
}

start();

// Taking a figure away: as SVG, as PNG, or on the clipboard.

const PIXELS_PER_POINT = 2;
const PAINT = ["fill", "fill-opacity", "stroke", "stroke-opacity", "stroke-width", "stroke-dasharray", "font-family", "font-size", "font-weight"];

/** `source` gives the figure's address as an SVG, when it is asked for. */
function saveButtons(name, source) {
  const download = (href, suffix) => make("a", { href, download: `${name}.${suffix}` }).click();
  const copy = async ({ target }) => {
    const png = asCanvas(source()).then((canvas) => new Promise((done) => canvas.toBlob(done)));
    try {
      await navigator.clipboard.write([new ClipboardItem({ "image/png": png })]);
      target.textContent = "Copied";
    } catch {
      target.textContent = "The browser forbids copying here";
    }
  };
  return make("span", { class: "save" },
    make("button", { click: () => download(source(), "svg") }, "Save SVG"),
    make("button", { click: async () => download((await asCanvas(source())).toDataURL(), "png") }, "Save PNG"),
    make("button", { click: copy, blur: ({ target }) => (target.textContent = "Copy") }, "Copy"));
}

async function asCanvas(src) {
  const image = make("img", { src });
  await image.decode();
  const [width, height] = [image.naturalWidth, image.naturalHeight].map((side) => side * PIXELS_PER_POINT);
  const canvas = make("canvas", { width, height });
  canvas.getContext("2d").drawImage(image, 0, 0, width, height);
  return canvas;
}

/** A response's chart with its key under it, as a file that needs none of the page's styles. */
function standaloneChart(drawing, entries, caption) {
  const [width, top] = [drawing.width.baseVal.value, drawing.height.baseVal.value + 6];
  const perLine = Math.max(1, Math.floor(width / 190));
  const height = top + 18 * Math.ceil(entries.length / perLine) + 18;
  const svg = make("svg", { class: "drawing", width, height },
    make("rect", { width, height, style: "fill:var(--paper)" }),
    drawing.cloneNode(true),
    entries.map(({ sample, text }, place) =>
      make("g", { transform: `translate(${8 + 190 * (place % perLine)} ${top + 18 * Math.floor(place / perLine)})` },
        sample.cloneNode(true), label(25, 10, "start", text))),
    label(8, height - 6, "start", caption));
  document.body.append(svg); // only there do its styles apply
  for (const node of svg.querySelectorAll("*")) {
    const style = getComputedStyle(node);
    node.setAttribute("style", PAINT.map((name) => `${name}:${style.getPropertyValue(name)}`).join(";"));
  }
  svg.remove();
  return `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(svg))}`;
}

function setUpFigures() {
  for (const figure of document.querySelectorAll("figure")) {
    figure.append(saveButtons(figure.dataset.name, () => figure.querySelector("img").src));
  }
}

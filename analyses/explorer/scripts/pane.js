// One response: its picker, chart and text. The text scrolls by itself, so the chart never moves.

const SHORT_NAMES = { measured: "meas.", predicted: "pred.", forced: "forced" };

class Pane {
  /** `suffix` ends the names of its values in the address: `step` for one pane, `step2` for the other. */
  constructor(suffix) {
    this.suffix = suffix;
    this.picker = make("div", { class: "picker" });
    this.verdict = make("div", { class: "verdict" });
    this.cursor = make("div", { class: "cursor" });
    this.ghost = make("div", { class: "cursor ghost", hidden: true });
    this.tip = make("div", { class: "tip", hidden: true });
    this.canvas = make("div");
    this.frame = make("div", {
      class: "chart", role: "slider", tabindex: 0, "aria-label": "Sentence", "aria-valuemin": 0,
      click: (event) => this.select(this.stepUnder(event)),
      pointermove: (event) => event.pointerType === "mouse" && this.preview(this.stepUnder(event), true),
      pointerleave: () => this.preview(null),
    }, this.canvas, this.cursor, this.ghost, this.tip);
    this.key = make("div", { class: "key" });
    this.reading = make("div", { class: "reading" });
    this.columns = make("div", { class: "columns" });
    this.text = make("div", {
      class: "transcript", tabindex: 0, role: "region", "aria-label": "The prompt and the response",
      click: (event) => this.clickText(event),
      pointermove: ({ target }) => this.preview(target.closest(".row")?.dataset.step ?? null),
      pointerleave: () => this.preview(null),
    });
    this.node = make("section", { class: "pane" },
      make("div", { class: "about" }, this.picker, this.verdict, this.frame, this.key, this.reading),
      make("div", { class: "response" }, this.columns, this.text));
    new ResizeObserver(() => {
      if (!this.response || !this.frame.clientWidth || this.frame.clientWidth === this.width) return;
      this.drawChart();
      this.scrollToSelection();
    }).observe(this.frame);
  }

  value(name) {
    return address[name + this.suffix];
  }

  link(changes) {
    return linkTo(Object.fromEntries(Object.entries(changes).map(([name, value]) => [name + this.suffix, value])));
  }

  select(step) {
    go(this.link({ step: clamp(step, 0, this.response.sentences.length) }), { replace: true });
  }

  /** `steps` is the length of the chart's axis. Returns whether the response or the selection is new. */
  show(prompt, response, steps, beside) {
    this.node.classList.toggle("text-only", this.hiddenSeries.has("chart") || !mainSeries(response));
    const isNew = response !== this.response;
    const textIsStale = isNew || address.q !== this.query;
    const chartIsStale = isNew || steps !== this.steps || address.hide !== this.hidden || this.frame.clientWidth !== this.width;
    Object.assign(this, { prompt, response, steps, query: address.q, hidden: address.hide });
    keepingFocus(this.node, () => {
      this.drawPicker(beside);
      this.drawVerdict();
      this.drawColumns();
      if (chartIsStale) this.drawChart();
    });
    if (textIsStale) this.drawText();
    if (isNew) this.text.scrollTop = 0;
    const step = clamp(Math.trunc(this.value("step")) || 0, 0, response.sentences.length);
    const moved = isNew || step !== this.step;
    this.step = step;
    this.drawSelection();
    return moved;
  }

  /** `beside` is the other pane's response, which this one does not offer. */
  drawPicker(beside) {
    const { prompt, response } = this;
    const arms = [...new Set(prompt.responses.map(({ arm }) => arm))];
    const change = ({ target }) => {
      if (!this.suffix) return changeFilter({ arm: target.value }); // the list's menu is the same choice
      const own = inArm(prompt, target.value).filter((other) => other !== beside);
      const { arm, number } = own.find((other) => other.number === response.number) ?? own[0] ?? response;
      go(this.link({ arm, response: number, step: null }));
    };
    const light = (other, lit) => () =>
      this.canvas.querySelector(`[data-response="${other.number}"]`)?.classList.toggle("lit", lit);
    const choice = (other, match) => make("a", {
      href: other !== beside && this.link({ response: other.number, step: match?.step }),
      class: `${gradeClass(other.grade)}${this.suffix || match ? "" : " unmatched"}`,
      title: `Response #${other.number}, ${other.status}`,
      "aria-label": `Response #${other.number}, ${other.status}`, "aria-current": other === response && "true",
      pointerenter: light(other, true), pointerleave: light(other, false),
    }, `#${other.number}`, thumbnail(other));
    fill(this.picker,
      arms.length > 1 && make("select", { "aria-label": "Steering arm", change },
        arms.map((arm) => make("option", { value: arm, selected: arm === response.arm }, arm || "Unsteered"))),
      inArm(prompt, response.arm).map((other) => choice(other, matchOf(prompt, other))));
    const current = this.picker.querySelector("[aria-current]");
    this.picker.scrollLeft = current.offsetLeft + 2 * current.offsetWidth - this.picker.clientWidth;
  }

  drawVerdict() {
    const { number, grade, status, stated, odds, decision, deciding, sentences } = this.response;
    const href = deciding && this.link({ step: deciding.step });
    const isQuoted = deciding && deciding.first === deciding.step;
    fill(this.verdict,
      make("p", {}, dot(grade), make("b", {}, `Response #${number} is ${status}.`), stated ? ` It answers ${stated}. ` : " ",
        deciding ? make("a", { href }, decision) : decision,
        odds !== null && make("span", { class: "odds" }, ` Its answer was drawn with a ${fixed(odds)} chance of grade 1.`)),
      isQuoted && make("a", { class: "quote", href, title: "Go to the deciding sentence (d)" },
        make("span", { class: "clip", dir: "auto" }, "◆ ", marked(sentences[deciding.step - 1].trim()))));
  }

  get others() {
    return inArm(this.prompt, this.response.arm).filter((other) => other !== this.response);
  }

  get hiddenSeries() {
    return new Set(address.hide?.split(" "));
  }

  toggle(name) {
    const hidden = this.hiddenSeries;
    if (!hidden.delete(name)) hidden.add(name);
    go(linkTo({ hide: [...hidden].join(" ") }), { replace: true });
  }

  drawKey() {
    const entries = legendEntries(this.chart.svg, this.prompt, this.response, this.others);
    const entry = (one) => (one.toggle
      ? make("button",
        { "aria-pressed": String(!this.hiddenSeries.has(one.toggle)), title: one.hint, click: () => this.toggle(one.toggle) },
        sampleOf(one), one.text)
      : make("span", {}, sampleOf(one), one.text));
    const drawn = entries.filter(({ toggle }) => !this.hiddenSeries.has(toggle));
    const name = `prompt ${this.prompt.id.slice(0, 8)}, response ${this.response.number} ${this.response.arm}`.trim();
    const unfold = () => {
      this.key.classList.toggle("unfolded");
      this.scrollToSelection();
    };
    fill(this.key, entries.map(entry), make("span", {}, make("i", { class: "selection" }), "selected"),
      saveButtons(name.replace(/[^\w.+-]+/g, "-"), () => standaloneChart(this.chart.svg, drawn, name)),
      make("button", { class: "fold", click: unfold, "aria-label": "Show or fold the whole key" }));
  }

  drawColumns() {
    const series = seriesOf(this.response);
    fill(this.columns, series.length > 0 && [
      make("span"),
      series.map((name) => make("span", { class: "name", "data-short": SHORT_NAMES[name] }, make("span", {}, name))),
      make("span", { class: "meaning" }, `1: the model ${run.meaning}`),
      chipScale(),
      make("button", { click: () => this.toggle("chart") }, this.hiddenSeries.has("chart") ? "Show chart" : "Hide chart"),
    ]);
  }

  drawText() {
    fill(this.text, transcriptRows(this.prompt, this.response, searchPattern(address.q)));
  }

  drawChart() {
    const { response, steps } = this;
    this.width = this.frame.clientWidth;
    if (!this.width) return;
    const height = parseFloat(getComputedStyle(this.frame).getPropertyValue("--height")) * innerHeight / 100;
    this.chart = drawChart({
      response, steps, hidden: this.hiddenSeries, width: this.width,
      others: this.others,
      height: Math.round(clamp(Math.min(height, this.width * 0.6), 120, 280)),
    });
    fill(this.canvas, this.chart.svg);
    this.drawKey();
    this.placeCursor();
  }

  placeCursor() {
    if (this.chart) this.cursor.style.left = `${this.chart.x(this.step ?? 0)}px`;
  }

  numbersAt(step) {
    const { response } = this;
    const numbers = seriesOf(response).filter((name) => response[name][step] !== null).map((name) => {
      const [low, high] = name === "measured" ? [response.low[step], response.high[step]] : [];
      const bounds = low === high ? "" : ` (95% interval ${fixed(low)} to ${fixed(high)})`;
      return `${seriesTitle(name)} ${fixed(response[name][step])}${bounds}`;
    });
    return `${step ? `After sentence ${step}` : "After the prompt"}: ${numbers.join(", ") || "not measured"}`;
  }

  drawSelection() {
    const { step, response: { answers = [], sentences } } = this;
    const share = ({ answer, shares }, place) => make("span", { class: "share" },
      make("i", { class: "dot", style: `background:${answerColour(answers, place)}` }),
      make("bdi", {}, answer ?? "other"), shares[step] !== null && `: ${Math.round(100 * shares[step])}%`);
    fill(this.reading,
      make("span", { class: "numbers" }, this.numbersAt(step)),
      answers.length > 0 && make("span", { class: "shares" }, "The rollouts' answers", answers.map(share)));
    this.placeCursor();
    this.frame.ariaValueMax = sentences.length;
    this.frame.ariaValueNow = step;
    this.frame.ariaValueText = `${this.numbersAt(step)}. ${sentences[step - 1] ?? ""}`;
    this.text.querySelector(".selected")?.classList.remove("selected");
    this.row(step).classList.add("selected");
  }

  row(step) {
    return this.text.querySelector(`[data-step="${step}"]`);
  }

  /** To the search's hit, if the selected row has one: a prompt can be longer than the screen. */
  scrollToSelection() {
    const [{ text }, row] = [this, this.row(this.step)];
    const frame = text.getBoundingClientRect();
    const fits = row.offsetHeight <= text.clientHeight;
    const { top, bottom, height } = ((!fits && row.querySelector("mark")) || row).getBoundingClientRect();
    if (top >= frame.top && bottom <= frame.bottom) return;
    text.scrollTop += top - frame.top - Math.max(0, frame.height - height) / 2;
  }

  scrollToPane() {
    const [box, own] = [$("panes"), this.node.getBoundingClientRect()];
    box.scrollTop += own.bottom - box.getBoundingClientRect().bottom;
  }

  stepUnder({ clientX }) {
    return this.chart.stepAt(clientX - this.frame.getBoundingClientRect().left);
  }

  /** The pointer only previews. A click or a key selects. */
  preview(step, withTip = false) {
    this.ghost.hidden = step === null || !this.chart;
    this.tip.hidden = !withTip;
    if (this.ghost.hidden) return;
    const x = this.chart.x(step);
    this.ghost.style.left = `${x}px`;
    if (!withTip) return;
    fill(this.tip, make("b", {}, this.numbersAt(step)), make("span", { class: "clip" }, this.response.sentences[step - 1]?.trim()));
    this.tip.style.left = `${clamp(x - this.tip.offsetWidth / 2, 0, this.width - this.tip.offsetWidth)}px`;
  }

  clickText({ target }) {
    const row = target.closest(".row");
    if (row && !target.closest("details") && getSelection().isCollapsed) this.select(Number(row.dataset.step));
  }
}

const panes = [new Pane(""), new Pane("2")];

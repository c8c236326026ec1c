//! Layouts and the pool, drawn in SVG.

use wavetile_ir::Axis;
use wavetile_lower::explain::Tile;
use wavetile_target_tags::Target;

use super::Report;
use super::page::Text;

/// The most rows and columns of a tile that are drawn, and a cell's height and width.
const ROWS: u32 = 32;
const COLUMNS: u32 = 64;
const HEIGHT: u32 = 14;
const WIDTH: u32 = 17;
/// Room for an axis's numbers.
const MARGIN: u32 = 22;

/// A light colour, far from those of the numbers beside it.
fn colour(number: u32, lightness: u32) -> String {
    format!("hsl({} 70% {lightness}%)", (u64::from(number) * 137 + 210) % 360)
}

/// The corner of a tile's last two dimensions, and what its numbers and colours mean.
pub fn layout(tile: &Tile, target: &Target) -> (String, String) {
    let (layout, banks) = (&tile.layout, target.architecture.banks.count);
    let extent = |back: usize| layout.shape.len().checked_sub(back).map_or(1, |dim| layout.shape[dim]);
    let (rows, columns) = (extent(2).min(ROWS), extent(1).min(COLUMNS));
    let cell = |row: u32, column: u32| {
        let mut element = vec![0; layout.shape.len()];
        element.iter_mut().rev().zip([column, row]).for_each(|(index, value)| *index = value);
        if let Some((bytes, _)) = &tile.place {
            let offset =
                layout.swizzled(layout.place(&element, Axis::Address)) * tile.dtype.bits().div_ceil(8);
            let bank = ((bytes.start() + u64::from(offset)) / 4 % u64::from(banks)) as u32;
            return (bank, colour(bank / 4, 80), format!("bank {bank}"));
        }
        let [lane, wave] = [Axis::Lane, Axis::Wave].map(|axis| layout.place(&element, axis));
        (lane, colour(wave, 74 + lane % 3 * 7), format!("wave {wave}, lane {lane}"))
    };
    let (width, height) = (MARGIN + columns * WIDTH, (1 + rows) * HEIGHT);
    let mut svg = format!(
        "<svg role=\"img\" aria-label=\"the layout of {}\" width=\"{width}\" height=\"{height}\">",
        Text(&tile.name)
    );
    for column in (0..columns).step_by(4) {
        svg += &format!(
            "<text class=\"axis\" x=\"{}\" y=\"10\">{column}</text>",
            MARGIN + column * WIDTH + WIDTH / 2
        );
    }
    for row in 0..rows {
        let (y, mut x) = ((1 + row) * HEIGHT, MARGIN);
        svg += &format!("<text class=\"axis end\" x=\"{}\" y=\"{}\">{row}</text>", MARGIN - 4, y + 10);
        // Neighbours that are in one thread, or in one bank, make one box.
        for run in Vec::from_iter((0..columns).map(|column| cell(row, column))).chunk_by(|a, b| a == b) {
            let ((number, fill, title), width) = (&run[0], run.len() as u32 * WIDTH);
            svg += &format!(
                "<rect x=\"{x}\" y=\"{y}\" width=\"{}\" height=\"{}\" fill=\"{fill}\"><title>{title}</title></rect><text x=\"{}\" y=\"{}\">{number}</text>",
                width - 1,
                HEIGHT - 1,
                x + width / 2,
                y + 10
            );
            x += width;
        }
    }
    let mut key = match tile.place {
        Some(_) => format!("Each number is one of the {banks} banks."),
        None if layout.replicas.is_empty() => "Each number is a lane, and each hue a wave.".to_owned(),
        None => "Each number is the first lane that holds the element, and each hue a wave.".to_owned(),
    };
    if rows * columns < layout.shape.iter().product() {
        key += &format!(" Only the first {rows} × {columns} elements are shown.");
    }
    (svg + "</svg>", key)
}

/// A box for each shared tile: across for as long as it lives, and down over its bytes.
pub fn pool(report: &Report) -> String {
    const LEFT: f64 = 64.0;
    const TOP: f64 = 24.0;
    const SIZE: [f64; 2] = [1040.0, 260.0];
    // A step of time is a run of statements from one line.
    let mut lines: Vec<String> = Vec::new();
    let step = |&span| {
        let place = report.place(span);
        if lines.last().is_none_or(|last| *last != place && span != report.span) {
            lines.push(place);
        }
        lines.len() - 1
    };
    let steps: Vec<usize> = report.found.timeline.iter().map(step).collect();
    let x = |step: usize| LEFT + SIZE[0] * step as f64 / lines.len() as f64;
    let y = |address: u64| TOP + SIZE[1] * address as f64 / f64::from(report.found.shared_bytes);
    let (width, height) = (LEFT + SIZE[0], TOP + SIZE[1] + 10.0);
    let mut svg = format!(
        "<svg class=\"pool\" role=\"img\" aria-label=\"shared memory over time\" viewBox=\"0 0 {width} {height}\" width=\"{width}\" height=\"{height}\">"
    );
    for (step, line) in lines.iter().enumerate().step_by(lines.len().div_ceil(36).max(1)) {
        let (left, middle, bottom) = (x(step), (x(step) + x(step + 1)) / 2.0, TOP + SIZE[1]);
        svg += &format!("<line x1=\"{left:.1}\" x2=\"{left:.1}\" y1=\"{TOP}\" y2=\"{bottom}\"/>");
        svg += &format!("<text class=\"axis\" x=\"{middle:.1}\" y=\"14\">{}</text>", Text(line));
    }
    // The addresses at which tiles start, as far as their labels have room, and the end.
    let places = report.found.tiles.iter().filter_map(|tile| tile.place.as_ref());
    let end = u64::from(report.found.shared_bytes);
    let mut edges: Vec<u64> = places.map(|(bytes, _)| *bytes.start()).chain([0, end]).collect();
    edges.sort_by(|a, b| b.cmp(a));
    edges.dedup_by(|lower, kept| y(*kept) - y(*lower) < 14.0);
    for address in edges {
        svg += &format!(
            "<text class=\"axis end\" x=\"{}\" y=\"{:.1}\">{address}</text>",
            LEFT - 6.0,
            y(address) + 4.0
        );
    }
    for (number, tile) in (0..).zip(&report.found.tiles) {
        let Some((bytes, life)) = &tile.place else { continue };
        let (left, top) = (x(steps[*life.start()]), y(*bytes.start()));
        let (width, height) = (x(steps[*life.end()] + 1) - left, (y(bytes.end() + 1) - top - 1.0).max(2.0));
        let (name, facts, fill) = (Text(&tile.name), Text(report.describe(tile)), colour(number, 78));
        svg += &format!(
            "<rect x=\"{left:.1}\" y=\"{top:.1}\" width=\"{width:.1}\" height=\"{height:.1}\" fill=\"{fill}\"><title>{name}: {facts}</title></rect>"
        );
        if height >= 12.0 && width >= 7.5 * tile.name.chars().count() as f64 {
            svg += &format!(
                "<text x=\"{:.1}\" y=\"{:.1}\">{name}</text>",
                left + width / 2.0,
                top + height / 2.0 + 4.0
            );
        }
    }
    svg + "</svg><small>Lines of the source run across, in the order of the code, and bytes run down. Point at a box for its name.</small>"
}

//! A bar chart in SVG.

/// Each row has a name, a rate, and whether it is to stand out.
pub fn bars(rows: &[(&str, f64, bool)]) -> String {
    let most = rows.iter().map(|(_, rate, _)| *rate).fold(1.0, f64::max);
    let bar = |(index, (name, rate, ours)): (usize, &(&str, f64, bool))| {
        let (top, width) = (36 + 26 * index, 400.0 * rate / most);
        let (line, colour) = (top + 14, if *ours { "#1f6feb" } else { "#8c959f" });
        format!(
            "<text x='190' y='{line}' text-anchor='end'>{name}</text>\
             <rect x='200' y='{top}' width='{width:.0}' height='18' fill='{colour}'/>\
             <text x='{:.0}' y='{line}'>{rate:.0}</text>\n",
            width + 206.0
        )
    };
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='670' height='{}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='200' y='22' font-weight='bold'>Decisions a second</text>\n{}</svg>\n",
        44 + 26 * rows.len(),
        String::from_iter(rows.iter().enumerate().map(bar))
    )
}
